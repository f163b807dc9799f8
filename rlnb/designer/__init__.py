"""`Designer`: training by form and button, with the code that repeats it."""

from rlnb.designer.window import Designer

__all__ = ["Designer"]
