"""An fp16 GEMM for Hopper as PTX text, in five variants whose encodings and protocols were confirmed on an H100.

C[M,N] = A[M,K] @ B[K,N], all row-major. Tiles are 128x256x64 in four stages, with one producer warpgroup and two
consumer warpgroups. M and N must be multiples of 256, and K of 64.
"""

from sim.hopper import TMA_LOAD, descriptor

STAGES, A_BYTES, STAGE_BYTES, BOX_BYTES = 4, 16384, 49152, 8192
STAGING = STAGES * STAGE_BYTES  # two 64x64 output boxes for each consumer warpgroup
FULL = STAGING + 4 * BOX_BYTES
EMPTY = FULL + 64
SHARED_BYTES = EMPTY + 64
ACC = ", ".join(f"%acc{i}" for i in range(128))

# name: (how tiles are loaded, CTAs per cluster, persistent grid)
VARIANTS = {
    "cp.async": ("cp.async", 1, False),
    "cp.async persistent": ("cp.async", 1, True),
    "tma": ("tma", 1, False),
    "tma persistent": ("tma", 1, True),
    "tma persistent multicast": ("tma", 2, True),
}


def wait(label, barrier):
    return f"""
{label}:
  mbarrier.try_wait.parity.shared::cta.b64 %p, [%bar+{barrier}], %phase;
  @!%p bra {label};"""


def enter_stage():
    return f"""
  mad.lo.u32 %bar, %stage, 8, %base;
  mad.lo.u32 %buf, %stage, {STAGE_BYTES}, %base;"""


def leave_stage(loop):
    return f"""
  add.u32 %stage, %stage, 1;
  setp.eq.u32 %p, %stage, {STAGES};
  @%p mov.u32 %stage, 0;
  @%p xor.b32 %phase, %phase, 1;
  add.u32 %k, %k, 64;
  setp.lt.u32 %p, %k, %K;
  @%p bra.uni {loop};"""


def enter_tile(label, done, cluster):
    """Tiles go in groups of two rows of tiles, so that a wave of CTAs shares operands in L2."""
    group = 2 // cluster
    return f"""
{label}:
  setp.ge.u32 %p, %tile, %tiles;
  @%p bra.uni {done};
  mul.lo.u32 %t0, %tiles_n, {group};
  div.u32 %t1, %tile, %t0;
  rem.u32 %t2, %tile, %t0;
  and.b32 %t3, %t2, {group - 1};
  mad.lo.u32 %t3, %t1, {group}, %t3;
  mad.lo.u32 %t3, %t3, {cluster}, %rank;
  shl.b32 %m0, %t3, 7;
  div.u32 %t2, %t2, {group};
  shl.b32 %n0, %t2, 8;
  mov.u32 %k, 0;
  add.u32 %tile, %tile, %step;"""


def tma_loads(cluster):
    multicast, mask = (".multicast::cluster", ", %mask") if cluster > 1 else ("", "")
    text = f"""
  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar+{FULL}], {STAGE_BYTES};
  {TMA_LOAD} [%buf], [%mapA, {{%k, %m0}}], [%bar+{FULL}];"""
    boxes = 4 // cluster
    for j in range(boxes):
        text += f"""
  mad.lo.u32 %t0, %rank, {boxes}, {j};
  mad.lo.u32 %t1, %t0, 64, %n0;
  mad.lo.u32 %t2, %t0, {BOX_BYTES}, %buf;
  {TMA_LOAD}{multicast} [%t2+{A_BYTES}], [%mapB, {{%t1, %k}}], [%bar+{FULL}]{mask};"""
    return text


def async_loads():
    """Each thread copies 16 bytes at a time; chunk c of row r lands at chunk c ^ (r % 8)."""
    text = """
  shr.u32 %t0, %thread, 3;
  and.b32 %t1, %thread, 7;
  and.b32 %t2, %t0, 7;
  xor.b32 %t2, %t2, %t1;
  mad.lo.u32 %t2, %t2, 16, %buf;
  mad.lo.u32 %t2, %t0, 128, %t2;
  add.u32 %t3, %m0, %t0;
  mad.lo.u32 %t3, %t3, %K, %k;
  mad.lo.u32 %t3, %t1, 8, %t3;
  mad.wide.u32 %src, %t3, 2, %A;"""
    for i in range(8):
        text += f"""
  cp.async.cg.shared.global [%t2+{i * 2048}], [%src], 16;
  mad.wide.u32 %src, %K, 32, %src;"""
    text += """
  add.u32 %t3, %k, %t0;
  mad.lo.u32 %t3, %t3, %N, %n0;
  mad.lo.u32 %t3, %t1, 8, %t3;
  mad.wide.u32 %src, %t3, 2, %B;"""
    for i in range(4):
        for j in range(4):
            offset = A_BYTES + j * BOX_BYTES + i * 2048
            text += f"\n  cp.async.cg.shared.global [%t2+{offset}], [%src+{j * 128}], 16;"
        text += "\n  mad.wide.u32 %src, %N, 32, %src;"
    return text + f"\n  cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%bar+{FULL}];"


def multiply():
    """A is K-major: 16 more of K are 32 bytes on. B is N-major (transposed): they are 16 rows on."""
    text = f"""
  mad.lo.u32 %t0, %consumer, 8192, %buf;
  bfe.u32 %t0, %t0, 4, 14;
  cvt.u64.u32 %descA, %t0;
  or.b64 %descA, %descA, {descriptor(16, 1024)};
  add.u32 %t0, %buf, {A_BYTES};
  bfe.u32 %t0, %t0, 4, 14;
  cvt.u64.u32 %descB, %t0;
  or.b64 %descB, %descB, {descriptor(BOX_BYTES, 1024)};
  setp.ne.u32 %p, %k, 0;
  wgmma.fence.sync.aligned;"""
    for i in range(4):
        text += f"""
  add.u64 %dA, %descA, {i * 32 >> 4};
  add.u64 %dB, %descB, {i * 2048 >> 4};
  wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{ACC}}}, %dA, %dB, {"1" if i else "%p"}, 1, 1, 0, 1;"""
    return text + "\n  wgmma.commit_group.sync.aligned;"


def release(guard, cluster):
    """One lane of each consumer warp hands the stage before back to each producer of the cluster."""
    if cluster == 1:
        return f"\n  @{guard} mbarrier.arrive.shared::cta.b64 _, [%before+{EMPTY}];"
    return f"""
  and.b32 %t1, %lane, {cluster - 1};
  mapa.shared::cluster.u32 %t0, %before, %t1;
  @{guard} mbarrier.arrive.shared::cluster.b64 _, [%t0+{EMPTY}];"""


def store_tile():
    """Accumulators leave through stmatrix and a bulk store, 64 columns at a time, in two buffers."""
    text = f"""
  mad.lo.u32 %out, %consumer, {2 * BOX_BYTES}, %base;
  add.u32 %out, %out, {STAGING};
  bfe.u32 %t0, %thread, 5, 2;
  and.b32 %t1, %lane, 15;
  mad.lo.u32 %t0, %t0, 16, %t1;
  and.b32 %t1, %lane, 7;
  shr.u32 %t2, %lane, 4;
  xor.b32 %t1, %t1, %t2;
  shl.b32 %t1, %t1, 4;
  mad.lo.u32 %t0, %t0, 128, %t1;
  mad.lo.u32 %m0, %consumer, 64, %m0;"""
    for box in range(4):
        buffer = box % 2 * BOX_BYTES
        text += "\n  @%leader cp.async.bulk.wait_group.read 1;\n  bar.sync %group, 128;"
        for j in range(4):
            first = box * 32 + j * 8
            for h in range(4):
                text += f"\n  cvt.rn.f16x2.f32 %h{h}, %acc{first + 2 * h + 1}, %acc{first + 2 * h};"
            text += f"""
  xor.b32 %t1, %t0, {j * 32};
  add.u32 %t1, %t1, %out;
  stmatrix.sync.aligned.m8n8.x4.shared.b16 [%t1+{buffer}], {{%h0, %h1, %h2, %h3}};"""
        text += f"""
  fence.proxy.async.shared::cta;
  bar.sync %group, 128;
  add.u32 %t2, %n0, {box * 64};
  @%leader cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%mapC, {{%t2, %m0}}], [%out+{buffer}];
  @%leader cp.async.bulk.commit_group;"""
    return text


def gemm(load, cluster):
    tma = load == "tma"
    together = "barrier.cluster.arrive;\n  barrier.cluster.wait;" if cluster > 1 else ""
    init = "".join(
        f"""
  @%p mbarrier.init.shared::cta.b64 [%base+{FULL + 8 * s}], {1 if tma else 128};
  @%p mbarrier.init.shared::cta.b64 [%base+{EMPTY + 8 * s}], {8 * cluster};"""
        for s in range(STAGES)
    )
    maps = "".join(f"\n  mov.b64 %map{x}, map_{x};\n  cvta.param.u64 %map{x}, %map{x};" for x in "ABC")
    zero = "".join(f"\n  mov.f32 %acc{i}, 0f00000000;" for i in range(128))  # or ptxas 12.8 serialises wgmma
    return f""".version 8.4
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry gemm(
  .param .align 64 .b8 map_A[128], .param .align 64 .b8 map_B[128], .param .align 64 .b8 map_C[128],
  .param .u64 arg_A, .param .u64 arg_B, .param .u32 arg_M, .param .u32 arg_N, .param .u32 arg_K)
.reqntid 384
.minnctapersm 1
{f".reqnctapercluster {cluster}, 1, 1" if cluster > 1 else ""}
{{
  .reg .pred %p, %signals, %leader;
  .reg .b16 %mask;
  .reg .b32 %t<4>, %h<4>, %thread, %lane, %group, %consumer, %rank, %base, %bar, %buf, %before, %out;
  .reg .b32 %M, %N, %K, %tile, %tiles, %tiles_n, %step, %m0, %n0, %k, %stage, %phase;
  .reg .b64 %A, %B, %src, %mapA, %mapB, %mapC, %descA, %descB, %dA, %dB;
  .reg .f32 %acc<128>;
  ld.param.u64 %A, [arg_A];
  ld.param.u64 %B, [arg_B];
  ld.param.u32 %M, [arg_M];
  ld.param.u32 %N, [arg_N];
  ld.param.u32 %K, [arg_K];{maps}
  mov.u32 %thread, %tid.x;
  and.b32 %lane, %thread, 31;
  shr.u32 %group, %thread, 7;
  shfl.sync.idx.b32 %group, %group, 0, 31, 0xffffffff;  // tells ptxas that the role is warp-uniform
  mov.u32 %base, smem;
  mov.b16 %mask, {(1 << cluster) - 1};
  mov.u32 %tile, %ctaid.x;
  and.b32 %rank, %tile, {cluster - 1};
  div.u32 %tile, %tile, {cluster};
  mov.u32 %step, %nctaid.x;
  div.u32 %step, %step, {cluster};
  shr.u32 %tiles_n, %N, 8;
  div.u32 %tiles, %M, {128 * cluster};
  mul.lo.u32 %tiles, %tiles, %tiles_n;
  mov.u32 %stage, 0;
  setp.eq.u32 %p, %thread, 0;{init}
  fence.mbarrier_init.release.cluster;
  {together or "bar.sync 0;"}
  setp.ne.u32 %p, %group, 0;
  @%p bra.uni CONSUMER;

  setmaxnreg.dec.sync.aligned.u32 40;
  setp.ne.u32 %p, %thread, 0;
  {"@%p bra DONE;" if tma else ""}
  mov.u32 %phase, 1;  // a fresh barrier lets a wait on parity 1 through: every stage starts empty
{enter_tile("LOAD_TILE", "DONE", cluster)}
LOAD_STAGE:{enter_stage()}{wait("WAIT_EMPTY", EMPTY)}{tma_loads(cluster) if tma else async_loads()}
{leave_stage("LOAD_STAGE")}
  bra.uni LOAD_TILE;

CONSUMER:
  setmaxnreg.inc.sync.aligned.u32 232;
  sub.u32 %consumer, %group, 1;
  setp.lt.u32 %signals, %lane, {cluster};
  and.b32 %t0, %thread, 127;
  setp.eq.u32 %leader, %t0, 0;
  mov.u32 %phase, 0;
  mov.u32 %before, %base;{zero}
{enter_tile("MULTIPLY_TILE", "DRAIN", cluster)}
MULTIPLY_STAGE:{enter_stage()}{wait("WAIT_FULL", FULL)}
  {"" if tma else "fence.proxy.async.shared::cta;"}{multiply()}
  wgmma.wait_group.sync.aligned 1;
  setp.ne.and.u32 %p, %k, 0, %signals;{release("%p", cluster)}
  mov.u32 %before, %bar;{leave_stage("MULTIPLY_STAGE")}
  wgmma.wait_group.sync.aligned 0;{release("%signals", cluster)}{store_tile()}
  bra.uni MULTIPLY_TILE;
DRAIN:
  @%leader cp.async.bulk.wait_group 0;
DONE:
  {"" if tma else "cp.async.wait_all;"}
  {together}
  ret;
}}
"""
