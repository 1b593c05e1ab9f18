"""`pytest --minitri-check`: the options and the marker.

pytest imports this in every run, wherever minitri is installed. So it imports nothing more of minitri unless asked.
"""

from __future__ import annotations

import sys

import pytest

# pytest rewrites the assertions of every package that has a plugin, which would make each import of the compiler parse
# it anew. There is no public way to opt a whole package out.
for _finder in sys.meta_path:
    getattr(_finder, "_must_rewrite", set()).discard("minitri")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("minitri", "checking GPU kernels on minitri's simulator").addoption
    add("--minitri-check", action="store_true", help="fail each test in which a kernel has a fault")
    add("--minitri-ignore", action="append", default=[], metavar="KIND", help="allow one kind of finding")
    add("--minitri-strict", action="store_true", help="count the checker's warnings as faults")
    purpose = "other orders in which to run a kernel whose programs communicate"
    add("--minitri-schedules", type=int, metavar="N", help=purpose)
    add("--minitri-configs", type=int, metavar="N", help="try only the first N of an autotuner's configurations")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.minitri_check:
        from minitri.pytest_plugin.hooks import stand_in_for_triton

        stand_in_for_triton()  # a conftest may import it


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "minitri_ignore(*kinds): under --minitri-check, allow these kinds of finding")
    if config.getoption("minitri_check"):
        from minitri.pytest_plugin.hooks import Hooks

        config.pluginmanager.register(Hooks(config), "minitri-check")
