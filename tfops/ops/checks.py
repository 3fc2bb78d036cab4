"""A released import path for `tfops.core.checks`."""

from tfops.core.checks import *  # noqa: F403
