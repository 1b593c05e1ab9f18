"""The libraries of external functions that a user gives: PTX, or machine code.

    symbols.py      what any library holds
    files.py        reads a file, and tells what kind it is
    ptx.py          the symbols of PTX
    cubin.py        the symbols of machine code
    resolution.py   which symbols of which libraries a call needs
    calls.py        the PTX of a call
    linking.py      what a kernel's PTX gains: a copy of each function in PTX, and a note of the machine code

A call is an `asm` op, so the passes treat it as they do inline PTX. The op names each library by its path and a hash of
its contents, and so the contents are part of every cache key.
"""
