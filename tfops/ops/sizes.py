"""A released import path for `tfops.core.sizes`."""

from tfops.core.sizes import *  # noqa: F403
