"""What some passes were once called. Saved text has these names, and an error for one can give today's."""

FORMER_NAMES = {
    "unwrap": "modulo-to-mask", "distinct": "narrow-loads", "lookups": "lower-gathers", "widen": "warps",
    "flip": "swap-operands", "pairs": "hoist-transpose", "box-stores": "tma-stores", "masks": "share-elements",
    "scatter": "reduce-scatter", "defer": "sink-reductions", "bunch": "prefetch", "collectives": "lower-reductions",
    "exchange": "lower-conversions", "batch": "merge-barriers", "overlap": "sink-waits", "turns": "ping-pong",
}  # fmt: skip
