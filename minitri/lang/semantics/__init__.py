"""What the language means: its types, its rules of promotion and broadcasting, and its builtins.

Each builtin checks its arguments and appends ops to the kernel that `context.current()` is building. Nothing here
knows how a kernel was written down, so any front end can build with it. Start with `tensor.py` and `arithmetic.py`.
"""
