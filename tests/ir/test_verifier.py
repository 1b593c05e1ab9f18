"""What the verifier refuses, each with its cause; and that what it accepts compiles."""

import collections
import re
import textwrap

import pytest
from passes.cases import FOLDER, Case

from minitri import ir
from minitri.context import Context
from minitri.errors import CompilationError, IRError
from minitri.passes.tensor_cores.tensor_memory import tensor_memory
from tests.fuzz.spoilt_ir import spoilt, verdict

NOTES = """
#rows = <registers [] lanes [1, 2, 4, 8, 16] warps [32, 64]>
#columns = <registers [] lanes [4, 8, 16, 32, 64] warps [1, 2]>
#many = <registers [] lanes [1, 2, 4, 8, 16] warps [32, 64, 0, 0, 0]>
#pair = <registers [] lanes [1, 2, 4, 8, 16] warps [32, 0] blocks [64]>
#flat = <offsets [4, 8, 16, 32, 64, 128, 256]>
"""
ACCESS = "%ps = broadcast %p : *f32[128]\n%all = constant {value=1} : i1[128]\n%z = constant {value=0.0} : f32[128]\n"
ROLES = "roles {{warps=(4, 4), elected=(True, False), registers={}}} do() {{\n{}\nyield\n}} do() {{\nyield\n}}"
RANGE = "%x = arange {start=0} : i32[128] #rows\n"


def text(stage, body, launch="", options=""):
    header = f"minitri-ir 2\nprogress {{stage='{stage}'}}\nlaunch {{{launch}}}\n"
    return f"{header}kernel k(%p: *f32, %n: i32, %f: f32) {{{options}}} {{\n{textwrap.dedent(body)}\nyield\n}}{NOTES}"


REFUSED = [
    # Operands and attributes
    ("selected", "cp_async %n, %n, %n {axis=0, run=1, vector=1}", "takes a buffer as its `buffer`, not i32"),
    ("tile", ACCESS + "%x = load %ps, %all, %z {vectr=4} : f32[128]", "no attribute `vectr`; did you mean `vector`?"),
    ("tile", ACCESS + "%x = load %ps, %all, %z {vector=1000} : f32[128]", "`vector` must be a power of two from 1"),
    ("tile", ACCESS + "%x = load %ps, %all, %z {axis='q'} : f32[128]", "`axis` must be an integer"),
    ("tile", ACCESS + "%x = load %ps, %all, %z {axis=1, run=4, vector=4} : f32[128]", "an axis that its block lacks"),
    ("tile", ACCESS + "%x = load %ps, %all, %z {axis=0, run=8, vector=8} : f32[128]", "a vector of over 16 bytes"),
    ("tile", ACCESS + "%x = load %ps, %all : f32[128]", "takes the operands (pointer, mask, other)"),
    ("allocated", "ping_pong {action='dance'}", "`action` must be 'start' or 'take' or 'give', not 'dance'"),
    ("tile", "%x = lod %n : i32", "`lod` is not an op; did you mean `load`?"),
    ("tile", "%x = asm {text='', constraints='=r', pack=1, pure=True, calls='f'} : i32", "has no `libraries`"),
    # Types
    (
        "tile",
        "%a = broadcast %p : *f32[16, 16]\n%c = dot %a, %a, %a {precision='tf32'} : *f32[16, 16]",
        "multiply *f32",
    ),
    ("tile", "%x = shl %f, %f : f32", "`shl` takes integers"),
    ("tile", "%x = arange {start=0} : i32[96]", "extents that are powers of two"),
    # Stages
    ("tile", "%t = token : token", "belongs to the stages from `selected` to `final`, and the kernel is at `tile`"),
    ("tile", RANGE, "has a layout, though the kernel is only at the stage `tile`"),
    ("laid-out", "%x = arange {start=0} : i32[128]", "needs a layout that covers each element"),
    ("lowered", RANGE + "%y = convert %x : i32[128] #columns", "`convert` crosses warps"),
    ("allocated", "%s = allocate : shared f32[128] #flat", "needs the attribute `offset`"),
    ("allocated", "%s = allocate {offset=0} : shared f32[128] #flat", "ends past the launch's shared memory"),
    # Layouts
    ("laid-out", "%x = arange {start=0} : i32[128] #many", "has a layout for 32 warps where 4 run"),
    ("laid-out", RANGE + "%y = reshape %x : i32[4, 32] #columns", "`reshape` needs the layout"),
    ("laid-out", "%x = arange {start=0} : i32[128] #pair", "has a layout for 2 blocks, which is not the cluster"),
    # Targets and memory spaces
    ("buffered", "%s = allocate : tensor f32[128] #flat", "needs tensor memory, which sm_90a lacks"),
    ("selected", "proxy_fence", "needs TMA, which sm_80 lacks", "", "target='sm_80'"),
    # Tokens
    ("selected", "%t = token : token\n%u = cp_async_commit %t : token", "starts work that nothing awaits"),
    (
        "selected",
        "%t = token : token\n%u = cp_async_commit %t : token\ncp_async_wait %u {pending=1}",
        "starts work that nothing awaits",
    ),
    (
        "selected",
        "%t = token : token\n%u = cp_async_commit %t : token\ntma_store_wait %u {pending=0}",
        "starts work that nothing awaits",
    ),
    (
        "selected",
        ACCESS + "%s = allocate : shared f32[128] #flat\ncp_async %ps, %all, %s {axis=0, run=1, vector=1}",
        "`cp_async` starts work that nothing awaits",
    ),
    # Constants
    ("tile", "%z = constant {value=0} : i32\nfor %n, %n, %z do(%i: i32, %j: i32) {\nyield\n}", "has a step of zero"),
    (
        "buffered",
        "%s = allocate {slots=2} : shared f32[128] #flat\n%i = constant {value=2} : i32\n"
        "%t = slot %s, %i : shared f32[128] #flat",
        "names a slot that is not there",
    ),
    # Roles and barriers
    ("selected", ROLES.format((), "barrier"), "must be reached by all the threads of its role", "threads=256"),
    ("selected", ROLES.format((), ""), "must have the launch's 384 threads", "threads=384"),
    ("selected", ROLES.format((232, 232), ""), "more registers than the block has", "threads=256, blocks=2"),
    ("selected", ROLES.format((), "") + "\nbarrier", "must be the kernel's last op", "threads=256"),
    ("selected", ACCESS + ROLES.format((), ""), "`broadcast` must stand in one of the roles", "threads=256"),
    # The records
    ("tile", "", "there is no `bunch` in LaunchPlan", "bunch=4"),
    ("selected", "", "do not loop over the programs", "resident=1"),
    ("tile", "", "names a parameter that the kernel lacks", "written=(3,)"),
    ("tile", "", "`num_warps` must be a power of two", "", "num_warps=3"),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[2][:40])
def test_a_fault_is_refused_with_its_cause(case):
    stage, body, cause, *header = case
    with pytest.raises(IRError, match=f"^line \\d+: .*{re.escape(cause)}"):
        ir.parse(text(stage, body, *header))


@pytest.mark.parametrize(
    ("case", "old", "new", "cause"),
    [
        ("columns/applies.ir", "  tensor_reserve", "  barrier\n  tensor_reserve", "must be the kernel's second op"),
        ("instructions/declines.ir", "vector=1}", "vector=4}", "has a vector that no instruction takes"),
    ],
)
def test_a_late_stage_is_refused_if_no_instruction_could_do_it(case, old, new, cause):
    finished = ir.to_text(Case(FOLDER / case).run().kernel)
    with pytest.raises(IRError, match=cause):
        ir.parse(finished.replace(old, new))


def test_only_blackwells_dots_can_release_a_slot():
    given = (FOLDER / "lower-rings" / "applies.ir").read_text().replace("{optional=True}", "{by_dots=True}")
    with pytest.raises(IRError, match="needs tcgen05 and tensor memory, which sm_90a lacks"):
        ir.parse(given)


def test_dots_that_a_loop_never_awaits_are_refused_for_tensor_memory():
    given = (FOLDER / "lower-rings" / "applies.ir").read_text().replace("      wgmma_wait {pending=1}\n", "")
    given = given.replace("sm_90a", "sm_100a").replace("stage='allocated'", "stage='lowered'")
    with pytest.raises(CompilationError, match="starts dots without waiting for any"):
        tensor_memory(Context(ir.parse(given)))


def test_what_is_accepted_compiles():
    verdicts = collections.Counter(verdict(spoilt(seed), assembles=seed % 20 == 0) for seed in range(1200))
    assert verdicts["compiled"] > 400 < verdicts["refused"]
