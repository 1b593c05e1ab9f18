"""A small program in PTX, for testing the driver apart from the compiler."""

import attrs

from minitri.driver.program import Program

# out[block] = 10 * blocks + n, for each block along x.
PTX = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry mark(.param .u8 flag, .param .u64 out, .param .u32 n, .param .u64 other EXTRAS)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd0, [out];
    ld.param.u32 %r0, [n];
    mov.u32 %r1, %ctaid.x;
    mov.u32 %r2, %nctaid.x;
    mad.lo.s32 %r3, %r2, 10, %r0;
    mad.wide.u32 %rd1, %r1, 4, %rd0;
    st.global.u32 [%rd1], %r3;
    ret;
}
"""


def mark(extras="", **fields):
    names, types = ("flag", "out", "n", "other"), ("i1", "*i32", "i32", "*i32")
    program = Program("mark", PTX.replace("EXTRAS", extras), "sm_80", names, types, 32, (1,), ())
    return attrs.evolve(program, **fields)
