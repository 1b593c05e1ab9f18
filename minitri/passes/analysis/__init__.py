"""Analyses: they answer questions about a kernel and change nothing."""
