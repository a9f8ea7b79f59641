"""A content-addressed cache of task results."""
