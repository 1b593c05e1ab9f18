"""The worker of `diff_ptx.py`. Given PROJECT FOLDER COUNT PREFIX ..., it saves the corpus as PROJECT compiles it."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

ROOT = Path(__file__).resolve().parent.parent
_LARGE = 1 << 16  # elements


class WithoutArithmetic(TorchDispatchMode):
    """Large tensors get their shapes and no values, since the workloads' expected answers would take hours."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_large = any(each.numel() > _LARGE for each in tensors) or "rand" in function.__name__
        if function.is_view or not is_large:
            return function(*args, **kwargs)
        if function._schema.is_mutable:
            return args[0]
        args, kwargs = tree_map_only(torch.Tensor, lambda each: _like(each, "meta"), (args, kwargs))
        kwargs |= {"device": torch.device("meta")} if "device" in kwargs else {}
        return tree_map_only(torch.Tensor, lambda each: _like(each, "cpu"), function(*args, **kwargs))


def _like(tensor: torch.Tensor, device: str) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def benchmark_rows(prefixes: tuple[str, ...]) -> Iterator[tuple[str, Callable[[], object]]]:
    from bench import compilers, workloads

    kernels = compilers.load_kernels("minitri")
    workloads.DEVICE = "cpu"
    workloads.sdpa_kernel = lambda _: contextlib.nullcontext()
    for name in sorted(name for name in workloads.WORKLOADS if name.startswith(prefixes)):
        with WithoutArithmetic():
            work = workloads.WORKLOADS[name]()
            for at, configuration in enumerate(work.configurations):
                yield f"bench/{name}.{at}", lambda work=work, options=configuration: work.launch(kernels, **options)


def generated_kernels(count: int) -> Iterator[tuple[str, Callable[[], object]]]:
    from minitri import settings
    from tests.fuzz.generate import generate

    for seed in range(count):
        # The two commits may have different switches and schedules.
        case, memories = generate(seed, (settings.arch(),), schedules=False)
        case.options["disable"] = ()
        yield f"generated/{seed}", lambda case=case, memories=memories: case.check(memories)


def main(project: str, folder: str, count: str, *prefixes: str) -> None:
    # The compiler is the project's, and the corpus is this tree's.
    sys.path.insert(0, project)
    errors = importlib.import_module("minitri.errors")
    simulated = importlib.import_module("minitri.driver.simulated")
    sys.path[0] = str(ROOT)
    launched: list[str] = []
    simulated.SimulatedDevice.starter = lambda self, program: lambda *_: launched.append(program.ptx)
    for launches in (benchmark_rows(prefixes), generated_kernels(int(count))):
        for name, launch in launches:
            # Nothing runs, so a generated kernel's answer is wrong. One that is refused shows as a missing file.
            with contextlib.suppress(AssertionError, errors.TritonError):
                launch()
            for at, ptx in enumerate(dict.fromkeys(launched)):
                path = Path(folder) / f"{name}{f'.{at}' if at else ''}.ptx"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(ptx)
            launched.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
