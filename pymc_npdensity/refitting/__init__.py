"""Computations that rebuild the prior of a finished fit, or fit its data again."""
