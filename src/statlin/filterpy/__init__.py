"""Working with filterpy: our models inside its filters, and our filters inside its banks."""

from statlin.filterpy.adapter import Adapter
from statlin.filterpy.wrapper import wrap

__all__ = ["Adapter", "wrap"]
