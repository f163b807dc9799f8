"""From an observation to a legal action, in NumPy. Torch loads only for encoders and export."""
