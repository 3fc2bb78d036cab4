"""For test suites: `assert_valid`, and fixtures that `pytest_plugins = ["tfops.testing"]` turns on.

PYTEST_DONT_REWRITE: `import tfops` may well have run before pytest loads this module, and pytest would warn of that.
"""

from collections.abc import Callable
from typing import ParamSpec

from tfops.validation import Report, validate

__all__ = ["assert_valid"]

pytest_plugins = ["tfops.testing.plugin"]

_Arguments = ParamSpec("_Arguments")


def _asserting(check: Callable[_Arguments, Report]) -> Callable[_Arguments, Report]:
    def assert_valid(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Report:
        """`tfops.validate`, but a report that is not ok is raised, as the argument of an `AssertionError`.

        >>> tfops.testing.assert_valid(tf.square, [2.0, 3.0], expected=[4.0, 9.0], runtimes="session").ok
        True
        """
        __tracebackhide__ = True
        report = check(*arguments, **options)
        if not report.ok:
            raise AssertionError(report)
        return report

    assert_valid.__wrapped__ = check  # type: ignore[attr-defined]  # Gives `help` and editors the real signature.
    return assert_valid


assert_valid = _asserting(validate)
