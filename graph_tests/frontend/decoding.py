"""The manual's own code for decoding with a key-value cache, so that the tests run what users read."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "converting.md"


def from_the_manual():
    """The names that the manual's example defines."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", PAGE.read_text(encoding="utf-8"))
    names = {"__name__": "manual"}
    exec(next(block for block in blocks if "class Step" in block), names)
    return names
