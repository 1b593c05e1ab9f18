"""`AsyncCompileMode`: warm-ups hand their compiling to an executor, and return at once."""

from __future__ import annotations

import contextvars
from concurrent.futures import Executor, Future, wait
from types import TracebackType
from typing import Any

from minitri.driver.backend import uses_simulator
from minitri.errors import CompilationError
from minitri.runtime import parallel
from minitri.runtime.compiler import Request
from minitri.runtime.jit import deferring
from minitri.runtime.kernel import CompiledKernel, find_kernel


class FutureKernel:
    """A kernel that is being compiled. Using it as a compiled kernel waits until it is one."""

    def __init__(self, future: Future[CompiledKernel]) -> None:
        self.future = future

    def result(self, ignore_errors: bool = False) -> CompiledKernel | None:
        return None if ignore_errors and self.future.exception() else self.future.result()

    def __getattr__(self, name: str) -> Any:
        if name == "future":  # a copy that is still being made
            raise AttributeError(name)
        return getattr(self.future.result(), name)

    def __getitem__(self, grid: Any) -> Any:
        return self.future.result()[grid]


def _compile(request: Request) -> CompiledKernel:
    kernel = find_kernel(request, parallel.lowering_for(parallel.count_jobs()))
    if not uses_simulator():
        kernel.assemble(kernel.program.target)
    return kernel


class AsyncCompileMode:
    """Within `with AsyncCompileMode(ThreadPoolExecutor()):`, `warmup` and `preload` give a `FutureKernel`.

    The end of the block waits for them all, and raises the first one's error unless `ignore_errors` is set.
    """

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor = executor
        self.ignore_errors = ignore_errors
        self._kernels: dict[tuple[Any, str], FutureKernel] = {}
        self._token: contextvars.Token[Any]

    def _submit(self, request: Request) -> FutureKernel:
        # The front end runs here, so that it reads the globals as they are at the call.
        key = request.function, request.key
        if key not in self._kernels:
            try:
                _ = request.translation
            except CompilationError as error:
                future: Future[CompiledKernel] = Future()
                future.set_exception(error)
            else:
                future = self.executor.submit(_compile, request)
            self._kernels[key] = FutureKernel(future)
        return self._kernels[key]

    def __enter__(self) -> AsyncCompileMode:
        if deferring.get() is not None:
            raise RuntimeError("another AsyncCompileMode is already active")
        self._token = deferring.set(self._submit)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        deferring.reset(self._token)
        kernels = list(self._kernels.values())
        self._kernels.clear()
        wait([kernel.future for kernel in kernels])
        for kernel in kernels:
            kernel.result(self.ignore_errors or error is not None)  # the block's own error must not be hidden
