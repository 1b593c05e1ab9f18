"""A solution to lesson 4: the swizzle that NVIDIA's hardware uses too."""


def swizzle(row: int, chunk: int, chunks: int) -> int:
    # Rows that lie side by side in the banks cannot collide, so they may all be shuffled in the same way.
    side_by_side = 8 // chunks
    return chunk ^ (row // side_by_side % chunks)
