"""Differential testing: random kernels, compiled and run, against the same text run by NumPy.

Four ways to run it:

    python -m tests.fuzz --soak --jobs 14           each kernel fills the GPU, and runs many times
    python -m tests.fuzz --count 5000 --jobs 8      a long run, on the GPU if there is one
    python -m tests.fuzz --seed 1234 --shrink       one kernel again, cut down to the lines that matter
    python -m tests.fuzz --count 200 --mutants      spoilt kernels, which must compile or be properly refused
"""
