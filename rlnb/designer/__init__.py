"""`Designer`: training by form and button, with the code that repeats it."""

from rlnb.designer.designer import Designer

__all__ = ["Designer"]
