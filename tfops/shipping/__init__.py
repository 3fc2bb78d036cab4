"""`convert`: write the file that ships, prove that very file, and only then move it into place. And `export`."""

from tfops.shipping.api import convert
from tfops.shipping.exporting import export

__all__ = ["convert", "export"]
