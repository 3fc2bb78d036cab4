"""The interface for writing an op: checks that raise while tracing if they can, and else at run time."""

from tfops.core.checks import check, check_length, checked, fail

__all__ = ["check", "check_length", "checked", "fail"]
