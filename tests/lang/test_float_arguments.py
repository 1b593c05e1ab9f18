"""A Python float argument is a float32, but keeps all its digits for float64 data."""

import math

import numpy as np
import pytest
from lang.building import build, define, kernel_of

import minitri
import minitri.language as tl
from minitri.compiler import ASTSource
from minitri.language.extra import libdevice

X = np.arange(1.0, 9.0) / 10
AT = np.arange(8)
STEP = 0.3
SINGLE = float(np.float32(STEP))
HELPERS = define("""
    @minitri.jit
    def halve(x):
        return x / 2

    @minitri.jit
    def limited(x, n):
        if n > 5:
            return 0.7 - x
        return x
""")


def kernel_for(text, annotation=""):
    *statements, last = text.split("\n")
    lines = ["at = tl.arange(0, 8)", "x = tl.load(x_ptr + at)", *statements, f"tl.store(out_ptr + at, {last})"]
    return kernel_of(f"x_ptr, out_ptr, step{annotation}, n, pair", "\n".join(lines), **HELPERS, libdevice=libdevice)


def result_of(kernel, dtype=np.float64, step=STEP):
    out = minitri.zeros(8, dtype)
    compiled = kernel[(1,)](minitri.to_device(X.astype(dtype)), out, step, 7, (0.7, 2))
    return out.numpy(), compiled


EXACT = {
    "step": STEP,
    "x * step": X * STEP,
    "x + pair[0]": X + 0.7,
    "x - halve(step)": X - STEP / 2,
    "step.to(tl.float64)": STEP,
    "tl.full((8,), step, tl.float64)": STEP,
    "tl.where(at < 3, x, step)": np.where(AT < 3, X, STEP),
    "tl.where(at < 3, 0.1, step)": np.where(AT < 3, 0.1, STEP),
    "x == step": X == STEP,
    "tl.maximum(x, step)": np.maximum(X, STEP),
    "tl.load(x_ptr + at, at < 3, other=step)": np.where(AT < 3, X, STEP),
    "x * -step": X * -STEP,
    "x * (1.0 - step)": X * (1 - STEP),
    "third = 1 / 3\nx * (step * third)": X * (STEP * (1 / 3)),
    "x * (step / n)": X * (STEP / 7),
    "at * step": AT * STEP,
    "tl.sum((at * step)[:, None] * tl.full((8, 1), 1, tl.float64), 1)": AT * STEP,
    "x * min(abs(-step), 0.9)": X * STEP,
    "x * tl.sqrt(step)": X * math.sqrt(STEP),
    "x * (step if n > 5 else 0.1)": X * STEP,
    "x * (step if n < 5 else 0.1)": X * 0.1,
    "if n > 5:\n    step = step / (n + 2)\nx * step": X * (STEP / 9),
    "for i in tl.static_range(70):\n    if n > 6 + i:\n        step = step / 3\nstep": STEP / 3,
    "x * limited(step, n)": X * (0.7 - STEP),
    "rate = step / 3\nfor _ in range(n - 5):\n    x *= rate\nx * rate": X * (STEP / 3) * (STEP / 3) * (STEP / 3),
}


@pytest.mark.parametrize("text", EXACT)
def test_float64_data_gets_every_digit(text):
    np.testing.assert_array_equal(result_of(kernel_for(text))[0], np.broadcast_to(EXACT[text], 8))


@pytest.mark.parametrize("text", [text for text in EXACT if "float64" not in text])
def test_a_kernel_without_float64_is_as_if_the_type_were_stated(text):
    kernel = kernel_for(text)
    arguments = kernel.specialise(*[minitri.zeros(8)] * 2, STEP, 7, (0.7, 2))[0]
    signature = {"x_ptr": "*fp32", "out_ptr": "*fp32", "step": "fp32", "n": "i32", "pair": ("fp32", "i32")}
    stated = kernel.request(ASTSource(kernel, signature).arguments(), {}, 90)
    assert arguments.digest == kernel.request(stated.arguments, {"arch": arguments.options.build.target}, 90).digest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tl.exp(-step)", math.exp(-STEP)),
        ("tl.sigmoid(step)", 1 / (1 + math.exp(-STEP))),
        ("1 - libdevice.pow(step, n)", 1 - STEP**7),
        ("libdevice.pow(x, step)", X**STEP),
        ("tl.fma(x, step, step)", X * STEP + STEP),
    ],
)
def test_math_functions(text, expected):
    np.testing.assert_allclose(result_of(kernel_for(text))[0], np.broadcast_to(expected, 8), rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tl.static_assert(step.dtype == tl.float32 and (1 - step).dtype == tl.float32)\nstep.to(tl.float32)", SINGLE),
        ("tl.full((), step, tl.float32)", SINGLE),
        ("tl.zeros((8,), tl.float32) + step", SINGLE),
        ("x.to(tl.float32) * step", X.astype(np.float32) * np.float32(STEP)),
        ("tl.floor(step * 10 - 1e-9)", 3),
        ("tenth = 0.1\ntenth * n", np.float32(0.1) * np.float32(7)),
    ],
)
def test_what_is_float32_data_is_rounded(text, expected):
    kernel = kernel_for(f"tl.store(x_ptr, step)\n{text}")  # so that the parameter is a float64
    np.testing.assert_array_equal(result_of(kernel)[0], np.broadcast_to(expected, 8))


@pytest.mark.parametrize("step", [0.1, 1e-50, 1e-42, 1e300, -0.0, 1 + 2.0**-24, math.inf])
def test_one_argument_serves_both_types(each_device, step):
    kernel = kernel_of("wide_ptr, narrow_ptr, step", "tl.store(wide_ptr, step)\ntl.store(narrow_ptr, step)")
    wide = minitri.zeros(1, np.float64)
    narrow = minitri.zeros(1, np.float32)
    compiled = kernel[(1,)](wide, narrow, 2.0)
    for launch in (kernel[(1,)], compiled[(1,)]):
        launch(wide.zero_(), narrow.zero_(), step)
        with np.errstate(over="ignore"):
            assert narrow.numpy().tobytes() == np.float32(step).tobytes()
        assert wide.numpy().tobytes() == np.float64(step).tobytes()


def test_a_stated_type_is_kept():
    out, compiled = result_of(kernel_for("step", ": tl.float32"))
    assert out[0] == SINGLE and compiled.program.parameter_types[2] == "f32"
    built = build(kernel_of("out_ptr, step", "tl.store(out_ptr, step)"), "*fp64 fp32")
    assert built.parameters[1].type.element is tl.float32.element


def test_a_long_unrolled_formula_is_emitted_once():
    text = "total = step\nfor _ in tl.static_range(1200):\n    total += step\n    x += total\nx"
    request = kernel_for(text).specialise(*[minitri.zeros(8, np.float64)] * 2, STEP, 7, (0.7, 2))[0]
    assert len(request.build().body.find("add")) == 3 * 1200
