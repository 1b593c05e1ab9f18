"""Passes that settle how global and shared memory are reached."""
