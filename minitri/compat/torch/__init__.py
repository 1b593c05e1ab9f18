"""What torch.compile and Inductor ask of Triton. Nothing here imports torch.

accesses.py   which arguments a user's kernel reads and writes
inductor.py   compiling a kernel that C++ will launch
direct.py     the generated code of a compiled kernel's low-level launch
detached.py   a kernel's function as it comes back from a worker process
"""
