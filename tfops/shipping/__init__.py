"""`convert`: write the file that ships, prove that very file, and only then move it into place."""

from tfops.shipping.api import convert

__all__ = ["convert"]
