"""Whatever exists only so that code written for `triton` and its internals runs."""
