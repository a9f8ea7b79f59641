"""The study types that a run can execute.

Each subpackage is one study. Its `study` module defines `STUDY`, a subclass of `Study`. The
subpackage of the same name in `distbench.report` defines its report view.
"""
