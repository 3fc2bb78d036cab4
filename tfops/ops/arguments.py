"""A released import path for `tfops.core.arguments` and the roles of arguments."""

from tfops.core.arguments import *  # noqa: F403
from tfops.ops.composite.roles import *  # noqa: F403
