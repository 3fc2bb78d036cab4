"""Word a converter's refusal, with a remedy if one is known."""

import re
from collections.abc import Mapping

from tfops.base.errors import UnsupportedError


def refusal(remedies: Mapping[str, str], reason: str, node: str | None = None) -> UnsupportedError:
    """An error that gives `reason`, and the first of `remedies` whose pattern is found in it.

    `node` is the converter's own name for the node, which helps to find it among those with the same op.
    """
    remedy = next((remedy for pattern, remedy in remedies.items() if re.search(pattern, reason)), None)
    message = f"{reason}. Remedy: {remedy}" if remedy else reason
    return UnsupportedError(f"{message} (node {node!r})" if node else message)
