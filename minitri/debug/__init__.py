"""The debugger: runs a kernel one program at a time, in Python frames that pdb, editors and coverage can follow.

It has no rules of its own for the language. The compiler's front end builds the IR, and that IR is evaluated.

    kernel.py      what a launch gets in place of a compiled kernel
    marking.py     the front end, leaving a mark in the IR at each line
    launch.py      the programs of a grid, and their turns
    program.py     one program's way through the IR
    operations.py  the ops that have no regions
    arithmetic.py  elementwise ops, as the simulator does the instructions that the compiler would choose
    assembly.py    inline PTX and external functions
    memory.py      the arguments' bytes
    calls.py       the calls that a program is in, and its prints
    blocks.py      values as the user sees them
    prompt.py      the language at the debugger's prompt
    frames.py      the Python frames that stand for a program's calls
    console.py     pdb, made to pass over minitri's own frames
"""
