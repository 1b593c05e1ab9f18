"""Passes that settle which thread holds which element, and move data between threads."""
