"""Integer instructions against Python's integers."""

import itertools

import numpy as np
import pytest
from sim.harness import evaluate

TYPES = {f"{kind}{bits}": np.dtype(f"{code}{bits // 8}") for kind, code in ("uu", "si") for bits in (16, 32, 64)}


def samples(dtype):
    width = 8 * dtype.itemsize
    edges = [0, 1, 2, 7, -1, -2, -7, 2 ** (width - 1), 2 ** (width - 1) - 1, 0x9E3779B97F4A7C15, 0x0123456789ABCDEF]
    return np.array([value % 2**width for value in edges], f"u{dtype.itemsize}").view(dtype)


def counts(*values):
    return np.array(values, np.uint32)


def check(text, dtype, reference, *choices):
    rows = list(itertools.product(*(choice.tolist() for choice in choices)))
    operands = [np.array(column, choice.dtype) for column, choice in zip(zip(*rows), choices)]
    size = np.dtype(dtype).itemsize
    assert evaluate(text, f"u{size}", *operands).tolist() == [reference(*row) % 256**size for row in rows]


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "add": lambda a, b, width: a + b,
    "sub": lambda a, b, width: a - b,
    "mul.lo": lambda a, b, width: a * b,
    "mul.hi": lambda a, b, width: a * b >> width,
    "div": lambda a, b, width: quotient(a, b) if b else -1,
    "rem": lambda a, b, width: a - b * quotient(a, b) if b else -1,
    "min": lambda a, b, width: min(a, b),
    "max": lambda a, b, width: max(a, b),
}


@pytest.mark.parametrize("name", TYPES)
def test_arithmetic(name):
    dtype, width, values = TYPES[name], int(name[1:]), samples(TYPES[name])
    for opcode, reference in BINARY.items():
        check(f"{opcode}.{name} %d, %a, %b", dtype, lambda a, b, f=reference: f(a, b, width), values, values)
    check(f"mad.hi.{name} %d, %a, %b, 5", dtype, lambda a, b: (a * b >> width) + 5, values, values)
    if width < 64:
        check(f"mad.wide.{name} %d, %a, %b, -3", f"u{width // 4}", lambda a, b: a * b - 3, values, values)


@pytest.mark.parametrize("name", TYPES)
def test_shifts_past_the_width(name):
    amounts, values = counts(0, 1, 15, 16, 31, 32, 63, 64, 65536, 2**32 - 1), samples(TYPES[name])
    check(f"shr.{name} %d, %a, %b", TYPES[name], lambda a, b: a >> min(b, 99), values, amounts)
    check(f"shl.b{name[1:]} %d, %a, %b", TYPES[name], lambda a, b: a << min(b, 99), values, amounts)


@pytest.mark.parametrize("name", ["u32", "s32", "u64", "s64"])
def test_bit_fields(name):
    dtype, width, values, sizes = TYPES[name], int(name[1:]), samples(TYPES[name]), counts(0, 1, 5, 30, 32, 62, 200)

    def extract(a, start, length):
        field = a >> start & (1 << length) - 1
        return field - (field >> length - 1 << length) if name[0] == "s" and length else field

    def insert(a, start, length):
        mask = (1 << length) - 1 << start
        return 0x1234567 & ~mask | a << start & mask

    check(f"bfe.{name} %d, %a, %b, %c", dtype, extract, values, sizes, sizes)
    check(f"bfi.b{width} %d, %a, 0x1234567, %b, %c", dtype, insert, values, sizes, sizes)
    check(f"popc.b{width} %d, %a", "u4", lambda a: (a % 2**width).bit_count(), values)
    check(f"clz.b{width} %d, %a", "u4", lambda a: width - (a % 2**width).bit_length(), values)
    check(f"bfind.{name} %d, %a", "u4", lambda a: max(a, ~a).bit_length() - 1, values)
    check(f"brev.b{width} %d, %a", dtype, lambda a: int(f"{a % 2**width:0{width}b}"[::-1], 2), values)


def test_permutes_and_funnel_shifts():
    values, amounts = samples(TYPES["u32"]), counts(0, 5, 32, 37)

    def permute(a, b, selector):
        picks = [((b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 255, selector >> 4 * i & 8) for i in range(4)]
        return sum((255 * (byte >> 7) if sign else byte) << 8 * i for i, (byte, sign) in enumerate(picks))

    check("prmt.b32 %d, %a, %b, %c", "u4", permute, values, values, counts(0x3210, 0x5410, 0x7362, 0xF8B1))
    check("shf.l.wrap.b32 %d, %a, %b, %c", "u4", lambda a, b, c: (b << 32 | a) << c % 32 >> 32, values, values, amounts)
    check("shf.r.clamp.b32 %d, %a, %b, %c", "u4", lambda a, b, c: (b << 32 | a) >> min(c, 32), values, values, amounts)
    check("lop3.b32 %d, %a, %b, %c, 0xEA", "u4", lambda a, b, c: a & b | c, values, values, values)


@pytest.mark.parametrize(("name", "sign"), [("add", 1), ("sub", -1)])
def test_carry_chain(name, sign):
    values = samples(TYPES["u64"])
    text = f"""mov.b64 {{%r1, %r2}}, %a; mov.b64 {{%r3, %r4}}, %b;
        {name}.cc.u32 %r1, %r1, %r3; {name}c.u32 %r2, %r2, %r4; mov.b64 %d, {{%r1, %r2}}"""
    check(text, "u8", lambda a, b: a + sign * b, values, values)


def test_comparisons_combine_with_predicates():
    values = samples(TYPES["s32"])
    text = """setp.lo.u32 %p0, %a, 5; setp.lt.and.s32 %p1|%p2, %a, %b, !%p0;
        selp.b32 %d, 1, 0, %p1; @%p2 add.s32 %d, %d, 2"""
    check(text, "u4", lambda a, b: 0 if 0 <= a < 5 else 1 if a < b else 2, values, values)


def test_conversions_between_widths():
    values = samples(TYPES["s32"])
    check("cvt.s64.s32 %d, %a", "u8", lambda a: a, values)
    check("cvt.u64.u32 %d, %a", "u8", lambda a: a % 2**32, values)
    check("cvt.s32.s8 %d, %a", "u4", lambda a: (a + 128) % 256 - 128, values)
    check("cvt.sat.s8.s32 %d, %a", "u4", lambda a: max(-128, min(a, 127)), values)
    check("cvt.sat.u16.s32 %d, %a", "u2", lambda a: max(0, min(a, 65535)), values)
    check("add.sat.s32 %d, %a, %b", "u4", lambda a, b: max(-(2**31), min(a + b, 2**31 - 1)), values, values)


@pytest.mark.parametrize(("half", "a_kind", "b_kind"), list(itertools.product(("lo", "hi"), "us", "us")))
def test_a_dot_of_halves_and_bytes(half, a_kind, b_kind):
    def field(word, start, size, kind):
        return int.from_bytes(word.to_bytes(4, "little")[start : start + size], "little", signed=kind == "s")

    def reference(a, b):
        return 5 + sum(field(a, 2 * i, 2, a_kind) * field(b, i + 2 * (half == "hi"), 1, b_kind) for i in (0, 1))

    values = samples(TYPES["u32"])
    check(f"dp2a.{half}.{a_kind}32.{b_kind}32 %d, %a, %b, 5", np.uint32, reference, values, values)


@pytest.mark.parametrize("mode", ["clamp", "wrap"])
def test_masks_and_extensions(mode):
    def limited(count):
        return min(count, 32) if mode == "clamp" else count % 32

    def extended(a, length, is_signed):
        bits = [a >> at & 1 for at in range(limited(length))]
        bits += [bits[-1] if bits and is_signed else 0] * (32 - len(bits))
        return sum(bit << at for at, bit in enumerate(bits))

    sizes = counts(0, 1, 3, 16, 31, 32, 33, 2**32 - 1)
    values = samples(TYPES["u32"])
    check(f"bmsk.{mode}.b32 %d, %a, %b", "u4", lambda a, b: 2 ** limited(b) - 1 << limited(a), sizes, sizes)
    check(f"szext.{mode}.u32 %d, %a, %b", "u4", lambda a, b: extended(a, b, False), values, sizes)
    check(f"szext.{mode}.s32 %d, %a, %b", "u4", lambda a, b: extended(a, b, True), values, sizes)


def test_the_nth_set_bit():
    def reference(mask, base, n):
        places = range(base, 32) if n > 0 else range(base, -1, -1) if n else [base]
        found = [at for at in places if mask >> at & 1]
        skipped = max(abs(n) - 1, 0)
        return found[skipped] if skipped < len(found) else -1

    ordinals = np.array([0, 1, -1, 2, -3, 32, -32, 33, -(2**31)], np.int32)
    check("fns.b32 %d, %a, %b, %c", "u4", reference, samples(TYPES["u32"]), counts(0, 2, 3, 17, 31), ordinals)
