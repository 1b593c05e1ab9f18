"""Differential testing: random kernels, compiled and run, against the same text run by NumPy.

Three ways to run it:

    python -m tests.fuzz --count 5000 --jobs 8      a long run, on the GPU if there is one
    python -m tests.fuzz --seed 1234 --shrink       one kernel again, cut down to the lines that matter
    python -m tests.fuzz --count 200 --mutants      spoilt kernels, which must compile or be properly refused
"""
