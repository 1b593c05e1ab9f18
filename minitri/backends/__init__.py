"""Triton's table of back ends. minitri has the one."""

from types import SimpleNamespace

from minitri.backends import compiler
from minitri.runtime.driver import Driver

backends = {"nvidia": SimpleNamespace(compiler=compiler.BaseBackend, driver=Driver)}
