"""Passes that make blocks of any size, and slices of them, into tiles whose extents are powers of two."""
