"""Passes on whole blocks, before there are threads: folding, moving and removing arithmetic."""
