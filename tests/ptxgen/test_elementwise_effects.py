"""Atomics, inline asm, printing and asserts."""

import numpy as np
import pytest
from ptxgen.straight_line import NUMPY, Elements, Program, assert_same, samples

from minitri.errors import CompilationError, Location
from minitri.ir import types as ir
from minitri.ir.ops.queries import widest_atomic
from minitri.ptxgen.atomics import atomic
from minitri.ptxgen.debugging import assert_elements, print_elements
from minitri.ptxgen.inline import inline_asm
from minitri.sim import SimulationError

UPDATES = {
    "add": np.add, "min": np.minimum, "max": np.maximum, "exch": lambda old, new: new,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
WIDE_ENOUGH = [dtype for dtype in NUMPY if dtype.bits >= 16]


def update(program, kind, dtype, address, values, when=None, wanted=True, sem="acq_rel"):
    op = program.op("atomic", [ir.Pointer(dtype), ir.BOOL, dtype], [dtype], kind=kind, sem=sem, scope="gpu")
    old = atomic(program.writer, op, f"[{address}]", when, [value.registers for value in values], wanted)
    return Elements(dtype, old)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", WIDE_ENOUGH, ids=str)
def test_atomics_update_where_the_mask_holds_and_give_the_old_values(dtype, arch):
    random = np.random.default_rng(0)
    for kind in [*list(UPDATES)[: 4 if dtype.is_float else None], "cas"]:
        for width in (1, 2, 4, 8):
            program = Program(64, arch, width)
            if width > widest_atomic(program.writer.target, program.op("atomic", [], [dtype], kind=kind)):
                continue
            before, new, guess = (random.choice([-3, -1, 2, 5], 64).astype(NUMPY[dtype]) for _ in range(3))
            mask, memory = samples(ir.BOOL, 64 // width).repeat(width), before.copy()
            values = [program.load(guess), program.load(new)][kind != "cas" :]
            address, when = program.address(memory, width * dtype.bytes), program.load(mask).registers[0]
            old = program.store(update(program, kind, dtype, address, values, when))
            program.run()
            after = np.where(before == guess, new, before) if kind == "cas" else UPDATES[kind](before, new)
            assert_same(memory, np.where(mask, after, before), (kind, width))
            assert_same(old, np.where(mask, before, np.zeros_like(before)), (kind, width))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", WIDE_ENOUGH, ids=str)
def test_contended_additions_all_count(dtype, arch):
    program, total = Program(64, arch, width=1), np.zeros(1, NUMPY[dtype])
    update(program, "add", dtype, program.address(total, 0), [program.constant(dtype, 1)], wanted=False, sem="relaxed")
    program.run()
    assert total[0] == 64


@pytest.mark.parametrize(("sem", "wanted", "expected"), [
    ("relaxed", False, "red"), ("release", False, "red"), ("acq_rel", False, "atom"), ("relaxed", True, "atom"),
])  # fmt: skip
def test_an_atomic_waits_for_its_answer_only_if_it_must(sem, wanted, expected):
    program = Program(4)
    address = program.address(np.zeros(4, np.float32), 16)
    update(program, "add", ir.F32, address, [program.constant(ir.F32, 1)], wanted=wanted, sem=sem)
    assert program.opcodes() == [f"{expected}.{sem}.gpu.global.add.v4.f32"]


def asm(program, text, constraints, operands, results, pack=1, pure=True):
    op = program.op("asm", [each.dtype for each in operands], results, text=text, constraints=constraints, pack=pack,
                    pure=pure)  # fmt: skip
    found = inline_asm(program.writer, op, [each.registers for each in operands], program.width)
    return [program.store(Elements(*result)) for result in zip(results, found)]


@pytest.mark.parametrize("letter", "rf")
def test_asm_takes_fp32_under_either_constraint_and_keeps_its_names_apart(letter):
    program, x = Program(16), np.arange(16, dtype=np.float32)
    text = ".reg .f32 %r<99>; .reg .pred %p0;\n mul.f32 %r2, $1, ${1}; add.f32 $0, %r2, $1; // a comment"
    (result,) = asm(program, text, f"={letter},{letter}", [program.load(x)], [ir.F32])
    program.run()
    assert_same(result, x * x + x)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_asm_packs_narrow_elements_and_pads_short_groups(width):
    program, x = Program(256, width=width), samples(ir.U8, 256)
    text = "not.b32 $0, $5;" + "".join(f"bfe.u32 ${byte + 1}, $5, {8 * byte}, 8;" for byte in range(4))
    inverted, widened = asm(program, text, "=r,=r,=r,=r,=r,r", [program.load(x)], [ir.U8, ir.I32], pack=4)
    program.run()
    assert_same(inverted, ~x)
    assert_same(widened, x.astype(np.int32))


def test_asm_with_other_constraints():
    program, x = Program(16), np.arange(-8, 8)
    halves, mask = program.load(x.astype(np.float16)), program.load(x > 0)
    results = [
        (asm(program, "add.f16 $0, $1, $1;", "=h,h", [halves], [ir.F16]), 2 * x),
        (asm(program, "mul.f16x2 $0, $1, $1;", "=r,r", [halves], [ir.F16], pack=2), x * x),
        (asm(program, "shr.u32 $0, $1, 8;", "=r,r", [program.load(x.astype(np.int8))], [ir.I32]), 0 * x),
        (
            asm(program, "add.s64 $0, $0, $2;", "=l,0,n", [program.load(x), program.constant(ir.I32, 5)], [ir.I64]),
            x + 5,
        ),
        (asm(program, "not.pred $0, $1;", "=b,b,~{memory}", [mask], [ir.BOOL]), x <= 0),
        (asm(program, "mov.u32 $0, %tid.x;", "=r", [], [ir.I32], pure=False), np.arange(16) // 4),
    ]
    program.run()
    for (actual,), expected in results:
        assert_same(actual, expected.astype(actual.dtype))


@pytest.mark.parametrize(("text", "constraints", "message"), [
    ("mov.b32 $0, $1;", "=r", "needs 1 output constraints"),
    ("mov.b32 $0, $1;", "r,=r", "needs 1 output constraints"),
    ("mov.b32 $0, $1;", "=r,q", "unknown asm constraint 'q'"),
    ("mov.b32 $0, $1;", "=r,h", "16-bit register, which cannot hold 1 x f32"),
    ("mov.b32 $0, $1;", "=r,n", "needs a constant"),
    ("mov.b32 $0, $2;", "=r,r", r"uses \$2"),
])  # fmt: skip
def test_bad_asm_is_an_error(text, constraints, message):
    program = Program(4)
    with pytest.raises(CompilationError, match=message):
        asm(program, text, constraints, [program.load(np.zeros(4, np.float32))], [ir.F32])


@pytest.mark.parametrize(("dtype", "as_hex", "value", "expected"), [
    (ir.F16, False, -2.5, "-2.500000"), (ir.F16, True, 1, "0x3c00"), (ir.E4M3, False, 3, "3.000000"),
    (ir.I8, False, -3, "-3"), (ir.I8, True, -3, "0xfd"), (ir.U64, False, 2**63, str(2**63)), (ir.BOOL, False, 1, "1"),
    (ir.F64, True, 1, "0x3ff0000000000000"),
])  # fmt: skip
def test_print_has_tritons_format(dtype, as_hex, value, expected, capsys):
    program = Program(1, width=1)
    op = program.op("print", [dtype], [], prefix='100% "x"', hex=as_hex)
    index, printed = program.constant(ir.I32, 19).registers, program.load(np.array([value], NUMPY[dtype])).registers
    print_elements(program.writer, op, "ctaid", (2, 16), index, [printed], None)
    program.run()
    assert capsys.readouterr().out == f'pid (0, 0, 0) idx (1,  3) 100% "x": {expected}\n'


def test_print_of_nothing_and_of_several_scalars(capsys):
    program = Program(2, width=1)
    first = program.load(np.array([True, False])).registers[0]
    values = [program.constant(ir.I32, number).registers for number in (5, 6)]
    alone = program.op("print", [], [], prefix="alone", hex=False)
    several = program.op("print", [ir.I32] * 2, [], prefix="v:", hex=False)
    print_elements(program.writer, alone, "ctaid", (), [], [], first)
    print_elements(program.writer, several, "ctaid", (), [], values, first)
    program.run()
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) alone", "pid (0, 0, 0) idx () v: (operand 0) 5", "pid (0, 0, 0) idx () v: (operand 1) 6",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("holds", "active", "fails"), [(True, True, False), (False, False, False), (False, True, True)]
)
def test_assert(holds, active, fails):
    program = Program(8)
    op = program.op("assert", [ir.BOOL], [], message="out of range")
    op.location = Location("kernel.py", 12, function="gather")
    conditions, when = program.load(np.arange(8) != (9 if holds else 6)), program.load(np.full(8, active))
    assert_elements(program.writer, op, conditions.registers, when.registers[0])
    copy = program.store(conditions)
    if fails:
        with pytest.raises(SimulationError, match=r"(?s)kernel.py:12.*out of range|out of range.*kernel.py:12"):
            program.run()
    else:
        program.run()
        assert copy.sum() == 7 + holds
