"""How values print, and what can be done with them at a prompt."""

import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest
from lang.building import define, kernel_of

import minitri
import minitri.language as tl
from minitri.language.extra import libdevice

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("interpreting")]

BODY = """
    at = tl.arange(0, 6)
    mask = at < n
    pointers = x_ptr + at
    x = tl.load(pointers, mask, -1)
    tile = tl.make_block_ptr(x_ptr, (n,), (1,), (2,), (2,), (0,))
"""


def launch(ending, **names):
    x = np.array([0.5, 1, 300, 3], ml_dtypes.bfloat16)
    kernel_of("x_ptr, y_ptr, n", textwrap.dedent(BODY) + ending, **names)[(1,)](x, x.copy(), 4)
    return x


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("print(x)", "[  0.5   1.  300.    3.   -1.   -1. ]"),
        ("print('n', n, mask, sep='|', end='!')", "n|4|[T T T T . .]!"),
        ("print(pointers)", "x_ptr + [ 0  1  2  3 4! 5!]"),
        ("print(y_ptr + at[:2, None] * 2 + at[:2])", "y_ptr + [[0 1]\n         [2 3]]"),
        ("print(tl.where(at[:2] > 0, x_ptr - 1, y_ptr + 2))", "[ y_ptr+2 x_ptr-1!]"),
        ("print(tl.zeros((), tl.int64).to(x_ptr.dtype))", "0x0"),
        ("print(f'{x[:3]:.2f} {n:03d} {n=} {(n, at[:2])}')", "[  0.50   1.00 300.00] 004 n=int32: 4 (4, [0 1])"),
        ("print(f'{mask!r}')", "int1[6], 4 true: [T T T T . .]"),
        ("print(x[:3].to(tl.float8e4nv), x[:2].to(tl.float8e4b15))", "[  0.5   1.  288. ] [0.5 1. ]"),
        ("print(tile)", "block_pointer(base=x_ptr + 0, shape=(4,), strides=(1,), block_shape=(2,), offsets=(2,))"),
        ("tl.device_print('x', x[:2], hex=True)", "pid (0, 0, 0) x: [0x3f00 0x3f80]"),
    ],
)
def test_what_is_printed(capsys, statement, text):
    launch(statement)
    assert capsys.readouterr().out.removesuffix("\n") == text


@minitri.jit
def twice(x):
    return x + x


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("x[:3] + 1", "bf16[3]: [  1.5   2.  300. ]"),  # 301 is not a bfloat16
        ("(-at // 4)[4:]", "int32[2]: [-1 -1]"),
        ("2 - n", "int32: -2"),
        ("tl.sum(x.to(tl.float32))", "fp32: 302.5"),
        ("x.max(0)", "fp32: 300.0"),
        ("at[:2].to(tl.float32).sigmoid()", "fp32[2]: [0.5       0.7310586]"),
        ("libdevice.cbrt(n * 2.0)", "fp32: 2.0"),
        ("twice(at)[mask]", "int32[4]: [0 2 4 6]"),
        ("at.reshape(2, 3).T[0]", "int32[2]: [0 3]"),
        ("x.type == tl.block_type(tl.bfloat16, [6])", "True"),
        ("tl.load(y_ptr + tl.arange(1, 3))", "bf16[2]: [  1. 300.]"),
        ("tl.load(tile.advance((-1,)))", "bf16[2]: [  1. 300.]"),
        ("pointers[-2:] - 1", "pointer<bf16>[2]: x_ptr + [ 3 4!]"),
        ("tl.num_programs(0)", "int32: 1"),
        ("bool(n == 4), [*range(n)], x.shape, at.tolist()[-1], float(x[0])", "(True, [0, 1, 2, 3], (6,), 5, 0.5)"),
        ("np.flatnonzero(~mask), (at == np.arange(6)).all()", "(array([4, 5]), np.True_)"),
    ],
)
def test_the_language_works_at_a_prompt(monkeypatch, expression, text):
    answers = []

    def prompt():
        frame = sys._getframe(1)
        answers.append(repr(eval(expression, frame.f_globals, frame.f_locals)))

    monkeypatch.setattr(sys, "breakpointhook", prompt)
    launch("breakpoint()", np=np, twice=twice, libdevice=libdevice)
    assert answers == [text]


def test_a_store_at_the_prompt_is_seen_by_the_kernel(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: tl.store(sys._getframe(1).f_locals["y_ptr"], 8))
    assert launch("breakpoint()\ntl.store(x_ptr, tl.load(y_ptr) + 1)")[0] == 9
    with pytest.raises(ValueError, match="only inside a @jit function"):
        tl.arange(0, 4)


@pytest.mark.parametrize("access", [tl.load, lambda at: tl.store(at, 7), lambda at: tl.atomic_add(at, 7)])
@pytest.mark.parametrize("into_the_other", [False, True])
def test_an_access_at_the_prompt_is_held_to_its_own_array(monkeypatch, access, into_the_other):
    x = np.zeros(4, np.int32)
    y = np.zeros(4, np.int32)

    def prompt():
        names = sys._getframe(1).f_locals
        distance = (names["y_ptr"].item() - names["x_ptr"].item()) // 4 if into_the_other else 4
        with pytest.raises(minitri.InterpreterError, match=rf"at `x_ptr` \+ {distance}, and the array runs from 0 to"):
            access(names["x_ptr"] + distance)
        stops.append(distance)

    stops = []
    monkeypatch.setattr(sys, "breakpointhook", prompt)
    kernel_of("x_ptr, y_ptr", "breakpoint()\ntl.store(x_ptr, 0)\ntl.atomic_add(y_ptr, 0)")[(1,)](x, y)
    assert stops and not y.any()


def test_an_aggregate_shows_its_fields_and_keeps_its_methods(monkeypatch):
    text = """
        @minitri.aggregate
        class Cursor:
            at: tl.tensor
            step: tl.constexpr

            @minitri.jit
            def moved(self):
                return Cursor(self.at + self.step, self.step)

        @minitri.jit
        def kernel():
            cursor = Cursor(tl.arange(0, 2), 4).moved()
            breakpoint()
    """
    answers = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: answers.append(sys._getframe(1).f_locals["cursor"]))
    define(text)["kernel"][(1,)]()
    assert repr(answers[0].moved()) == "Cursor(at=[8 9], step=4)"


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("tl.load(pointers)", r"element \[4\] of the load is out of bounds: it is at `x_ptr` \+ 4, .* from 0 to 3"),
        ("tl.store(y_ptr - 1, 0)", r"the store is out of bounds: it is at `y_ptr` \+ -1"),
        ("tl.load(n.to(tl.int64).to(x_ptr.dtype))", "it is at 0x4, which is in no array"),
        ("tl.atomic_add((x_ptr + 1).to(tl.pointer_type(tl.int32)), 1)", "not aligned to its 4 bytes: it is 2 bytes"),
        ("assert x < 100, 'too large'", r"element \[2\] of the assertion is false: too large"),
        ("tl.device_assert(x > 0, mask=at != 4)", r"element \[5\] of the assertion is false$"),
        ("tl.assume(n > 4)", "the assumption is false"),
        ("while tl.load(x_ptr) < 1: pass", "this loop never ends"),
        ("print(f'{x:d}')", "this cannot be printed"),
        ("tl.inline_asm_elementwise('mov.u32 $0, %laneid;', '=r', [], tl.int32, True, 1)", "uses `%laneid`"),
        ("tl.inline_asm_elementwise('frob.b32 $0;', '=r', [], tl.int32, True, 1)", "unknown instruction frob"),
    ],
)
def test_a_fault_is_raised_in_the_kernels_frame_with_its_line(each_device, statement, reason):
    with pytest.raises(minitri.InterpreterError, match=r"in program \(0, 0, 0\), .*" + reason) as raised:
        launch(statement)
    last = raised.traceback[-1]
    assert statement in str(raised.value)
    assert (last.name, last.lineno + 1) == ("kernel", 8)
    assert str(tl.sum(last.locals["mask"])) == "4"


def test_integers_wrap_unless_debug_is_asked_for():
    kernel = kernel_of("out, n", "assert n > 0\ntl.store(out, n * n)")
    out = np.zeros(1, np.int32)
    kernel[(1,)](out, 65537)
    assert out[0] == 65537**2 % 2**32
    with pytest.raises(minitri.InterpreterError, match="int32 overflow"):
        kernel[(1,)](out, 65537, debug=True)


def test_a_wait_inside_inline_ptx_is_refused():
    text = "{ .reg .pred p; again: ld.volatile.global.b32 $0, [$1]; setp.eq.s32 p, $0, 0; @p bra again; }"
    kernel = kernel_of("flag", f"tl.inline_asm_elementwise({text!r}, '=r,l', [flag], tl.int32, False, 1)")
    with pytest.raises(minitri.InterpreterError, match="may wait for another program"):
        kernel[(2,)](np.zeros(1, np.int32))
