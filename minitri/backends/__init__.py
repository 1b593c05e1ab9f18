"""Triton's table of back ends. torch takes "cpu" to mean that kernels can run on CPU tensors, as on the simulator."""

from types import SimpleNamespace

from minitri.backends import compiler, nvidia
from minitri.backends.compiler import BaseBackend
from minitri.compat.triton.driver import Driver

__all__ = ["BaseBackend", "backends", "compiler", "nvidia"]

backends = {name: SimpleNamespace(compiler=BaseBackend, driver=Driver) for name in ("nvidia", "cpu")}
