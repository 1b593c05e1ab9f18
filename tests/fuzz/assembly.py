"""The inline PTX that generated kernels use: how each piece is written, and what it means to the reference."""

import re


def _call(text, constraints, arguments=(), is_pure=False, dtype="int32"):
    listed = ", ".join(arguments)
    return (
        f"tl.inline_asm_elementwise('{text}', '{constraints}', [{listed}], dtype=tl.{dtype}, is_pure={is_pure}, pack=1)"
    )


def special(register, is_pure):
    """`register` is such as `ctaid.x`."""
    return _call(f"mov.u32 $0, %{register};", "=r", is_pure=is_pure)


def threads_of(block, is_pure):
    """The thread that holds each element. The reference says 0, so a kernel may only test it against a bound."""
    return _call("mov.u32 $0, %tid.x;", "=r,r", [block], is_pure)


def barrier(instruction):
    return _call(f"{instruction}; mov.u32 $0, 0;", "=r")


def count_once(address):
    """The first thread adds one."""
    text = "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; @p red.global.add.s32 [$1], 1; "
    return _call(text + "mov.u32 $0, 0; }", "=r,l", [address])


def load(address, order, dtype="int32"):
    """`order` is such as `acquire.gpu`."""
    constraints = "=r,l" if dtype == "int32" else "=l,l"
    return _call(f"ld.{order}.global.b{dtype[3:]} $0, [$1];", constraints, [address], dtype=dtype)


def spin(address, target, tries, most, order):
    """Waits until an int32 reaches the target. Gives `tries` with its own added, which stops at `most`."""
    text = (
        f"{{ .reg .pred p; .reg .b32 seen, n; mov.u32 n, $3; SPIN: ld.{order}.global.b32 seen, [$1]; add.s32 n, n, 1; "
        f"setp.lt.s32 p, seen, $2; setp.lt.and.s32 p, n, {most}, p; @p bra SPIN; mov.u32 $0, n; }}"
    )
    return _call(text, "=r,l,r,r", [address, target, tries])


def evaluate(language, text, arguments):
    zero = language.program_id(0) * 0
    if "SPIN" in text:
        address, target, tries = arguments
        while language.goes_on(language.load(address) < target):
            tries += 1
        return zero + tries
    if text.startswith("ld."):
        return language.load(*arguments)
    if "red.global" in text:
        language.atomic_add(*arguments, 1)
        return zero
    if text.startswith("bar"):
        return zero
    register, letter = re.fullmatch(r"mov\.u32 \$0, %(\w+)\.([xyz]);", text).groups()
    axis = "xyz".index(letter)
    if register == "tid":
        return arguments[0] * 0
    if register == "ntid":
        return zero + (language.threads if axis == 0 else 1)
    return {"ctaid": language.program_id, "nctaid": language.num_programs}[register](axis)
