"""Run one graph in several runtimes and compare."""

from tfops.validation.api import run, validate
from tfops.validation.compare import Mismatch
from tfops.validation.report import Report
from tfops.validation.result import Result

__all__ = ["Mismatch", "Report", "Result", "run", "validate"]
