"""Passes that keep threads, roles and programs in order."""
