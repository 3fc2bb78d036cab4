"""A released import path for `tfops.core.primitives`."""

from tfops.core.primitives import *  # noqa: F403
