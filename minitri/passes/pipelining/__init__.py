"""Passes that overlap a loop's loads, dots and arithmetic. The planner in `schedule/` says which of them apply."""
