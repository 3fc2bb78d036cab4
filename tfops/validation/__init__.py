"""Run one graph in several runtimes and compare."""

from tfops.compare.comparison import Mismatch
from tfops.validation.api import run, validate
from tfops.validation.report.report import Report
from tfops.validation.report.result import Result

__all__ = ["Mismatch", "Report", "Result", "run", "validate"]
