"""Lesson 4: shared memory and bank conflicts.

A thread's registers are its own. To hand data to another warp it uses *shared memory*: a small, fast memory in the
multiprocessor, which all the threads of a program can reach. A block that lies there is a *buffer*. In this language
you never name shared memory. The compiler uses it when it must, as for the operands of a matrix product.

Shared memory is made of 32 *banks*. Words of 4 bytes are dealt out to them in turn, so byte `b` is in bank
`b // 4 % 32`. Each bank can give one word at a time. If threads want different words of one bank, they take turns. Each
turn is a *wavefront*, and each extra turn is a *bank conflict*.
"""

from collections.abc import Callable

from grader import cases
from grader.running import measure

# Take a tile whose rows are 128 bytes long, and think of each row as eight *chunks* of 16 bytes. A chunk covers four
# banks, so a row covers all 32. A matrix product reads the same chunk of eight rows at once: a column of chunks.


def show(title: str, place: Callable[[int, int], int]) -> None:
    print(f"{title}\n  banks " + "".join(f"{f'{4 * group}-{4 * group + 3}':>7}" for group in range(8)))
    for row in range(8):
        stored = sorted(range(8), key=lambda chunk: place(row, chunk))
        print(f"  row {row} " + "".join(f"{'[2]' if chunk == 2 else f'{chunk} ':>7}" for chunk in stored))
    groups = [place(row, 2) for row in range(8)]
    print(f"  Wavefronts to read chunk 2 of every row: {max(map(groups.count, groups))}\n")


show("Stored plainly", lambda row, chunk: chunk)

# Every row has its chunk 2 in the same four banks, and the other 28 stand idle.
#
# One cure is to pad each row with a spare chunk, which wastes memory. A *swizzle* wastes none: it shuffles the chunks
# of each row in a different way. XOR with the row's number is such a shuffle, and costs a thread one instruction.

show("Swizzled", lambda row, chunk: chunk ^ row)

# Writing a row is as fast as before, since a row still covers all the banks. minitri swizzles its buffers unless you
# switch that off:

case = cases.matmul(BK=64)
print("a matmul           wavefronts   bank conflicts")
for title, variant in (("with no swizzle", case.using(disable="swizzle")), ("with the swizzle", case)):
    counts = measure(variant).counts
    print(f"{title:16}   {counts.wavefronts:10,}   {counts.bank_conflicts:14,}")

print("\nNow do exercises/bank_conflicts.py, and run `python grade.py 4`.")
