"""Launches to try: each has a kernel, its arguments, and the answer that NumPy gives."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import attrs
import numpy as np

import minitri
from grader import kernels


@attrs.frozen(eq=False)
class Case:
    title: str
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]  # in order. The kernel must leave `expected` in `out_ptr`, and the others as they are
    expected: np.ndarray
    options: dict[str, Any] = attrs.Factory(dict)  # the kernel's constants, and options of the compiler
    tolerance: float = 1e-4  # both relative and absolute
    is_the_students: bool = False  # the student wrote the kernel
    # The grid and the arguments for which its time is estimated. By default, so many programs do the same as this one
    # that they fill the GPU many times.
    large: tuple[tuple[int, ...], dict[str, Any]] = ((8192,), {})

    def using(self, **options: Any) -> Case:
        return attrs.evolve(self, options=self.options | options)


_HALF_TOLERANCE = 4e-3  # float16 has about three decimal digits


def _normal(*shape: int, dtype: type = np.float32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng((seed, *shape)).standard_normal(shape).astype(dtype)


def _unwritten(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.full(shape, np.nan, dtype)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-x)))


# Kernels that the student writes. `work` is the student's file, which has the kernel and a function `grid`.


def _kernel(work: ModuleType, name: str) -> Any:
    kernel = getattr(work, name)
    if not isinstance(kernel, minitri.KernelInterface):
        raise TypeError(f"`{name}` must be a kernel: put `@minitri.jit` on the line before its `def`")
    return kernel


def _grid(work: ModuleType, *sizes: int) -> tuple[int, ...]:
    grid = work.grid(*sizes)
    is_valid = isinstance(grid, tuple) and 0 < len(grid) < 4 and all(type(each) is int and each > 0 for each in grid)
    if not is_valid:
        call = f"grid({', '.join(map(str, sizes))})"
        raise ValueError(f"`{call}` must give a tuple of one to three positive integers, such as (4,), not {grid!r}")
    return tuple(grid)


def axpy(work: ModuleType, n: int) -> Case:
    x, y = _normal(2, n)
    arguments = {"x_ptr": x, "y_ptr": y, "out_ptr": _unwritten(n), "a": 1.5 + n % 7, "n": n}
    kernel = _kernel(work, "axpy")
    case = Case(f"n = {n}", kernel, _grid(work, n), arguments, arguments["a"] * x + y, is_the_students=True)
    many = 1 << 24
    arrays = {name: np.empty(many, np.float32) for name in ("x_ptr", "y_ptr", "out_ptr")}
    return attrs.evolve(case, large=(_grid(work, many), arrays | {"n": many}))


def column_sums(work: ModuleType, rows: int, columns: int) -> Case:
    x = _normal(rows, columns)
    arguments = {"x_ptr": x, "out_ptr": _unwritten(columns), "rows": rows, "columns": columns}
    grid = _grid(work, rows, columns)
    kernel = _kernel(work, "column_sums")
    case = Case(f"{rows} x {columns}", kernel, grid, arguments, x.sum(0), is_the_students=True)
    tall, wide = 512, 65536
    arrays = {"x_ptr": np.empty((tall, wide), np.float32), "out_ptr": np.empty(wide, np.float32)}
    return attrs.evolve(case, large=(_grid(work, tall, wide), arrays | {"rows": tall, "columns": wide}))


def product(work: ModuleType, M: int, N: int, K: int) -> Case:
    a = _normal(M, K, dtype=np.float16)
    b = _normal(K, N, dtype=np.float16, seed=1)
    arguments = {"a_ptr": a, "b_ptr": b, "out_ptr": _unwritten(M, N), "M": M, "N": N, "K": K}
    expected = a.astype(np.float64) @ b
    title = f"{M} x {K} times {K} x {N}"
    case = Case(title, _kernel(work, "matmul"), _grid(work, M, N), arguments, expected, is_the_students=True)
    side = 2048
    arrays = {name: np.empty((side, side), arguments[name].dtype) for name in ("a_ptr", "b_ptr", "out_ptr")}
    return attrs.evolve(case, large=(_grid(work, side, side), arrays | dict.fromkeys("MNK", side)))


# Kernels of the course's own


def copy_every(step: int) -> Case:
    x = _normal(1024 * step)
    arguments = {"x_ptr": x, "out_ptr": np.zeros_like(x)}
    expected = np.where(np.arange(len(x)) % step, 0, x)
    options = {"STEP": step, "BLOCK": 1024}
    return Case(f"copy_every, step {step}", kernels.copy_every, (1,), arguments, expected, options)


def scale_rows(rows: int) -> Case:
    x = _normal(rows, 512)
    weights = _normal(512)
    arguments = {"x_ptr": x, "weights_ptr": weights, "out_ptr": _unwritten(rows, 512), "rows": rows, "gain": 0.5}
    expected = x * (_sigmoid(weights * 0.5) * weights + 1)
    return Case(f"scale_rows, {rows} rows", kernels.scale_rows, (1,), arguments, expected, {"WIDTH": 512})


def settle(steps: int) -> Case:
    x, start = _normal(2, 512)
    arguments = {"x_ptr": x, "out_ptr": start, "steps": steps, "gain": 0.5}
    expected = _sigmoid(x * 0.5) + (start - _sigmoid(x * 0.5)) * 0.5**steps
    return Case(f"settle, {steps} steps", kernels.settle, (1,), arguments, expected, {"WIDTH": 512})


def horner(degree: int) -> Case:
    x = _normal(512)
    arguments = {"x_ptr": x, "out_ptr": _unwritten(512), "degree": degree, "gain": 0.5}
    expected = np.polyval(np.ones(degree), _sigmoid(x * 0.5))
    return Case(f"horner, degree {degree}", kernels.horner, (1,), arguments, expected, {"WIDTH": 512})


def softmax() -> Case:
    x = _normal(2, 1024)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    arguments = {"x_ptr": x, "out_ptr": _unwritten(2, 1024)}
    return Case("softmax", kernels.softmax, (2,), arguments, expected, {"WIDTH": 1024}, tolerance=1e-6)


def transpose(tiles: int = 3) -> Case:
    x = _normal(tiles, 64, 64)
    arguments = {"x_ptr": x, "out_ptr": _unwritten(tiles, 64, 64), "tiles": tiles}
    options = {"SIDE": 64, "num_stages": 1}
    return Case(f"transpose, {tiles} tiles", kernels.transpose, (1,), arguments, x.swapaxes(1, 2), options, tolerance=0)


def matmul(K: int = 128, BN: int = 64, BK: int = 32, stages: int = 1) -> Case:
    a = _normal(64, K, dtype=np.float16)
    b = _normal(K, BN, dtype=np.float16, seed=1)
    arguments = {"a_ptr": a, "b_ptr": b, "out_ptr": _unwritten(64, BN, dtype=np.float16), "K": K}
    options = {"BM": 64, "BN": BN, "BK": BK, "num_stages": stages}
    title = f"matmul, K = {K}" + (f", {stages} stages" if stages > 1 else "")
    return Case(title, kernels.matmul, (1,), arguments, a.astype(np.float64) @ b, options, _HALF_TOLERANCE)


def powers(count: int = 4, stages: int = 1) -> Case:
    a = _normal(32, 32, dtype=np.float16) / 6
    start = _unwritten(count, 32, 32, dtype=np.float16)
    start[0] = _normal(32, 32, seed=1)
    expected = np.stack([start[0] @ np.linalg.matrix_power(a.astype(np.float64), power) for power in range(count)])
    arguments = {"a_ptr": a, "out_ptr": start, "count": count}
    options = {"SIDE": 32, "num_stages": stages}
    return Case("powers", kernels.powers, (1,), arguments, expected, options, _HALF_TOLERANCE)


def sum_of_products(iterations: int) -> Case:
    a = _normal(32, 32, dtype=np.float16)
    b = _normal(iterations + 1, 32, 32, dtype=np.float16)
    arguments = {"a_ptr": a, "b_ptr": b, "out_ptr": _unwritten(32, 32), "others": iterations}
    expected = (a.astype(np.float64) @ b).sum(0)
    title = f"sum_of_products, {iterations} iterations"
    return Case(title, kernels.sum_of_products, (1,), arguments, expected, {"SIDE": 32, "num_stages": 1})


def attention(length: int = 96, stages: int = 1) -> Case:
    q = _normal(64, 32, dtype=np.float16)
    k, v = _normal(2, length, 32, dtype=np.float16)
    p = np.exp(q.astype(np.float64) @ k.T / 32)
    out = _unwritten(64, 32, dtype=np.float16)
    arguments = {"q_ptr": q, "k_ptr": k, "v_ptr": v, "out_ptr": out, "length": length}
    options = {"BM": 64, "BN": 32, "D": 32, "num_stages": stages}
    title = "attention" + (f", {stages} stages" if stages > 1 else "")
    return Case(title, kernels.attention, (1,), arguments, p / p.sum(1, keepdims=True) @ v, options, _HALF_TOLERANCE)
