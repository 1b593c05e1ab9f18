"""Passes that put dots on the tensor cores, and keep those busy."""
