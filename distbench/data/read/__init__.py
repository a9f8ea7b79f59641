"""File readers, which convert each supported format to named columns."""
