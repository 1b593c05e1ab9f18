"""Exercise 4: write a swizzle that leaves a matmul with no bank conflicts.

A tile lies in shared memory row after row, and each row is 2, 4 or 8 chunks of 16 bytes. The tensor cores' load
instruction reads the same chunk of eight rows at once: rows 0 to 7, or 8 to 15, and so on. The 32 banks hold eight
chunks side by side, so there is no conflict if `(row * chunks + place) % 8` differs for all eight rows.

Start with rows of 8 chunks. Then work out on paper which rows collide when there are only 4, so that two rows lie side
by side in the banks. Build the answer from `^`, `//` and `%`, with powers of two: minitri can express no other kind.

Then run `python grade.py 4`.
"""


def swizzle(row: int, chunk: int, chunks: int) -> int:
    """The place in its row, from 0 to `chunks - 1`, at which this chunk is to be stored."""
    return chunk
