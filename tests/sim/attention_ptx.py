"""fp16 attention for Hopper as PTX text, in six variants that were confirmed on an H100.

The head size is 128. A block owns 128 queries, 64 for each of two consumer warpgroups, and a producer warpgroup brings
keys and values 128 at a time. Only the schedule differs between variants.
"""

import itertools

from sim.hopper import TMA_LOAD, descriptor

STAGES, BOX, TILE = 2, 16384, 32768
RING = {"K": TILE, "V": TILE + STAGES * TILE}
BARRIERS = TILE + 2 * STAGES * TILE
FULL = {"Q": BARRIERS, "K": BARRIERS + 32, "V": BARRIERS + 64}
EMPTY = {"K": BARRIERS + 96, "V": BARRIERS + 128}
SHARED_BYTES = BARRIERS + 160
labels = itertools.count()

# name: (how tiles are loaded, softmax overlaps the previous P@V, the warpgroups take turns)
VARIANTS = {
    "cp.async": ("cp.async", False, False),
    "cp.async overlap turns": ("cp.async", True, True),
    "tma": ("tma", False, False),
    "tma turns": ("tma", False, True),
    "tma overlap": ("tma", True, False),
    "tma overlap turns": ("tma", True, True),
}


def registers(name, first, count):
    return "{" + ", ".join(f"%{name}{first + i}" for i in range(count)) + "}"


def wait(x, barriers):
    label = f"WAIT{next(labels)}"
    return f"""
  mad.lo.u32 %bar{x}, %stage{x}, 8, %base;
  mad.lo.u32 %buf, %stage{x}, {TILE}, %base;
{label}:
  mbarrier.try_wait.parity.shared::cta.b64 %p, [%bar{x}+{barriers[x]}], %phase{x};
  @!%p bra {label};
  add.u32 %stage{x}, %stage{x}, 1;
  setp.eq.u32 %p, %stage{x}, {STAGES};
  @%p mov.u32 %stage{x}, 0;
  @%p xor.b32 %phase{x}, %phase{x}, 1;"""


def release(x):
    return f"\n  @%first_lane mbarrier.arrive.shared::cta.b64 _, [%bar{x}+{EMPTY[x]}];"


def bring(x, offset, load):
    if load == "tma":
        text = f"\n  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar{x}+{FULL[x]}], {TILE};"
        for j in range(2):
            text += f"\n  {TMA_LOAD} [%buf+{offset + j * BOX}], [%map{x}, {{{j * 64}, %row}}], [%bar{x}+{FULL[x]}];"
        return text
    text = f"""
  mad.wide.u32 %src, %row, 256, %{x};
  cvt.u64.u32 %dA, %from;
  add.u64 %src, %src, %dA;
  add.u32 %t0, %buf, %to;"""
    for i, j in itertools.product(range(8), range(2)):
        text += f"\n  cp.async.cg.shared.global [%t0+{offset + j * BOX + i * 2048}], [%src+{i * 4096 + j * 128}], 16;"
    return text + f"\n  cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%bar{x}+{FULL[x]}];"


def operand(register, address, offset, leading_bytes):
    return f"""
  add.u32 %t0, {address}, {offset};
  bfe.u32 %t0, %t0, 4, 14;
  cvt.u64.u32 {register}, %t0;
  or.b64 {register}, {register}, {descriptor(leading_bytes, 1024)};"""


def scores(fence):
    text = wait("K", FULL) + fence + operand("%descB", "%buf", RING["K"], 16) + "\n  wgmma.fence.sync.aligned;"
    for i in range(8):
        step = i // 4 * BOX + i % 4 * 32 >> 4
        text += f"""
  add.u64 %dA, %descQ, {step};
  add.u64 %dB, %descB, {step};
  wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {registers("s", 0, 64)}, %dA, %dB, {int(i > 0)}, 1, 1, 0, 0;"""
    return text + "\n  wgmma.commit_group.sync.aligned;"


def values(fence):
    text = wait("V", FULL) + fence + operand("%descB", "%buf", RING["V"], BOX) + "\n  wgmma.fence.sync.aligned;"
    for i in range(8):
        fragments = registers("h", 4 * i, 4)
        text += f"""
  add.u64 %dB, %descB, {i * 2048 >> 4};
  wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {registers("o", 0, 64)}, {fragments}, %dB, 1, 1, 1, 1;"""
    return text + "\n  wgmma.commit_group.sync.aligned;"


def in_row(row):
    """Accumulator i of a thread is in row lane // 4 + 8 * (i // 2 % 2) of its warp's sixteen."""
    return [i for i in range(64) if i // 2 % 2 == row]


def reduce_row(op, row):
    first, *rest = in_row(row)
    text = f"\n  mov.f32 %f0, %s{first};" + "".join(f"\n  {op}.f32 %f0, %f0, %s{i};" for i in rest)
    for lanes in (1, 2):
        text += f"\n  shfl.sync.bfly.b32 %f1, %f0, {lanes}, 31, 0xffffffff;\n  {op}.f32 %f0, %f0, %f1;"
    return text


def softmax():
    text = ""
    for row in range(2):
        text += (
            reduce_row("max", row)
            + f"""
  mul.f32 %f0, %f0, %scale;
  max.f32 %f0, %f0, %top{row};
  sub.f32 %f1, %top{row}, %f0;
  ex2.approx.ftz.f32 %decay{row}, %f1;
  mov.f32 %top{row}, %f0;
  neg.f32 %f0, %f0;"""
        )
        for i in in_row(row):
            text += f"\n  fma.rn.f32 %s{i}, %s{i}, %scale, %f0;\n  ex2.approx.ftz.f32 %s{i}, %s{i};"
        text += reduce_row("add", row) + f"\n  fma.rn.f32 %total{row}, %total{row}, %decay{row}, %f0;"
    return text


def rescale_and_pack():
    """Neighbouring accumulators, packed in order, are already the next wgmma's A fragments."""
    text = "".join(f"\n  mul.f32 %o{i}, %o{i}, %decay{i // 2 % 2};" for i in range(64))
    return text + "".join(f"\n  cvt.rn.f16x2.f32 %h{i}, %s{2 * i + 1}, %s{2 * i};" for i in range(32))


def consume(load, overlap, turns):
    fence = "" if load == "tma" else "\n  fence.proxy.async.shared::cta;"
    take, give = ("\n  bar.sync %group, 256;", "\n  bar.arrive %other, 256;") if turns else ("", "")
    start = "\n  setp.eq.u32 %p, %group, 2;\n  @%p bar.arrive 1, 256;" if turns else ""
    done = "\n  wgmma.wait_group.sync.aligned {};".format
    again = "\n  add.u32 %n, %n, 128;\n  setp.lt.u32 %p, %n, %length;\n  @%p bra.uni NEXT;"
    if not overlap:
        return (
            start
            + take
            + "\n  mov.u32 %n, 0;\nNEXT:"
            + scores(fence)
            + give
            + done(0)
            + release("K")
            + softmax()
            + rescale_and_pack()
            + take
            + values(fence)
            + done(0)
            + release("V")
            + again
            + give
        )
    return (
        start
        + scores(fence)
        + done(0)
        + release("K")
        + softmax()
        + rescale_and_pack()
        + "\n  mov.u32 %n, 128;\nNEXT:"
        + take
        + scores(fence)
        + values(fence)
        + give
        + done(1)
        + release("K")
        + softmax()
        + done(0)
        + release("V")
        + rescale_and_pack()
        + again
        + values(fence)
        + done(0)
    )


def store():
    text = """
  bfe.u32 %t0, %thread, 2, 3;
  shr.u32 %t1, %thread, 5;
  mad.lo.u32 %t0, %t1, 16, %t0;
  add.u32 %t0, %t0, %row;
  sub.u32 %t0, %t0, 64;
  mad.wide.u32 %src, %t0, 256, %O;
  and.b32 %t0, %thread, 3;
  mad.wide.u32 %src, %t0, 4, %src;
  rcp.rn.f32 %total0, %total0;
  rcp.rn.f32 %total1, %total1;"""
    for i in range(32):
        text += f"""
  mul.f32 %f0, %o{2 * i}, %total{i % 2};
  mul.f32 %f1, %o{2 * i + 1}, %total{i % 2};
  cvt.rn.f16x2.f32 %t0, %f1, %f0;
  st.global.b32 [%src+{i % 2 * 2048 + i // 2 * 16}], %t0;"""
    return text


def attention(load, overlap, turns):
    """The sequence length must be a multiple of 128, and 256 at least."""
    tma = load == "tma"
    counts = [(FULL[x], 1 if tma else 128) for x in "QKV"] + [(EMPTY[x], 8) for x in "KV"]
    init = "".join(
        f"\n  @%p mbarrier.init.shared::cta.b64 [%base+{at + 8 * s}], {count};"
        for at, count in counts
        for s in range(STAGES)
    )
    arguments = "".join(
        f"\n  mov.b64 %map{x}, map_{x};\n  cvta.param.u64 %map{x}, %map{x};"
        f"\n  ld.param.u64 %{x}, [arg_{x}];\n  mov.u32 %stage{x}, 0;"
        for x in "QKV"
    )
    zero = "".join(f"\n  mov.f32 %o{i}, 0f00000000;" for i in range(64))
    return f""".version 8.4
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry attention(
  .param .align 64 .b8 map_Q[128], .param .align 64 .b8 map_K[128], .param .align 64 .b8 map_V[128],
  .param .u64 arg_Q, .param .u64 arg_K, .param .u64 arg_V, .param .u64 arg_O, .param .u32 arg_length,
  .param .f32 arg_scale_log2)
.reqntid 384
.minnctapersm 1
{{
  .reg .pred %p, %first_lane;
  .reg .b32 %t<2>, %h<32>, %thread, %group, %other, %base, %buf, %length, %head, %row, %n, %from, %to;
  .reg .b32 %barQ, %barK, %barV, %stageQ, %stageK, %stageV, %phaseQ, %phaseK, %phaseV;
  .reg .b64 %Q, %K, %V, %O, %src, %mapQ, %mapK, %mapV, %descQ, %descB, %dA, %dB;
  .reg .f32 %s<64>, %o<64>, %f<2>, %top<2>, %total<2>, %decay<2>, %scale;{arguments}
  ld.param.u64 %O, [arg_O];
  ld.param.u32 %length, [arg_length];
  ld.param.f32 %scale, [arg_scale_log2];
  mov.u32 %thread, %tid.x;
  shr.u32 %group, %thread, 7;
  shfl.sync.idx.b32 %group, %group, 0, 31, 0xffffffff;
  mov.u32 %base, smem;
  mov.u32 %head, %ctaid.y;
  mul.lo.u32 %head, %head, %length;
  mov.u32 %row, %ctaid.x;
  mad.lo.u32 %row, %row, 128, %head;
  setp.eq.u32 %p, %thread, 0;{init}
  fence.mbarrier_init.release.cluster;
  bar.sync 0;
  setp.ne.u32 %p, %group, 0;
  @%p bra.uni CONSUMER;

  setmaxnreg.dec.sync.aligned.u32 24;
  setp.ne.u32 %p, %thread, 0;
  {"@%p ret;" if tma else ""}
  shr.u32 %t0, %thread, 3;
  and.b32 %t1, %thread, 7;
  shl.b32 %from, %t1, 4;
  mad.lo.u32 %from, %t0, 256, %from;
  and.b32 %to, %t0, 7;
  xor.b32 %to, %to, %t1;
  shl.b32 %to, %to, 4;
  mad.lo.u32 %to, %t0, 128, %to;
  mov.u32 %barQ, %base;
  mov.u32 %buf, %base;{bring("Q", 0, load)}
  mov.u32 %phaseK, 1;
  mov.u32 %phaseV, 1;
  mov.u32 %row, %head;
  add.u32 %n, %head, %length;
LOAD:{wait("K", EMPTY)}{bring("K", RING["K"], load)}{wait("V", EMPTY)}{bring("V", RING["V"], load)}
  add.u32 %row, %row, 128;
  setp.lt.u32 %p, %row, %n;
  @%p bra.uni LOAD;
  {"" if tma else "cp.async.wait_all;"}
  ret;

CONSUMER:
  setmaxnreg.inc.sync.aligned.u32 240;
  sub.u32 %other, 3, %group;
  and.b32 %t0, %thread, 31;
  setp.eq.u32 %first_lane, %t0, 0;
  mov.u32 %phaseQ, 0;
  mov.u32 %phaseK, 0;
  mov.u32 %phaseV, 0;
  mov.f32 %top0, 0fFF800000;
  mov.f32 %top1, 0fFF800000;
  mov.f32 %total0, 0f00000000;
  mov.f32 %total1, 0f00000000;{zero}
  mad.lo.u32 %t1, %group, 8192, %base;{operand("%descQ", "%t1", -8192, 16)}{wait("Q", FULL)}
{consume(load, overlap, turns)}{store()}
  ret;
}}
"""
