"""`kernel.explain`: the passes and the summary as data, and as text."""

import html
import re

import numpy as np
import pytest
from support.arrays import normal, unwritten
from support.explained import CASES, FLOAT, HALF, LAUNCHES, explained
from support.kernels import afresh, scale

import minitri
import minitri.language as tl
from bench import kernels
from minitri import settings
from minitri.driver import ptxas
from minitri.explain import recording
from minitri.explain.resources import measure
from minitri.passes import PASSES


def found(explanation, section):
    return [finding for finding in explanation.findings if finding.section == section]


@pytest.mark.parametrize(("name", "arch"), CASES)
def test_the_summary_has_every_access_dot_and_loop(name, arch):
    explanation = explained(name, arch)
    assert [step.name for step in explanation.passes] == ["front end", *(each.name for each in PASSES), "ptx"]
    assert all(step.explanation for step in explanation.passes)
    for section, names in (("access", ("load", "store", "atomic")), ("dot", ("dot",)), ("loop", ("for", "while"))):
        lines = {op.location.line for op in explanation["interface"].kernel.body.find(*names)}
        assert {finding.location.line for finding in found(explanation, section)} == lines


@pytest.mark.parametrize("name", ["add", "softmax", "transpose", "matmul"])
def test_it_is_the_kernel_that_a_launch_compiles(name):
    compiled = getattr(kernels, name).warmup(*LAUNCHES[name], grid=(4,), arch="sm_90a")
    assert explained(name).trace.ptx == compiled.program.ptx == compiled.explain().trace.ptx


def test_a_narrow_load_names_the_line_and_the_argument():
    explanation = explained("softmax")
    load = found(explanation, "access")[0]
    assert not load.is_good and "tl.load(x_ptr" in load.location.source_line()
    assert re.search(r"`x_ptr` is loaded 2 bytes at a time because .*`stride` \(1001\) is odd", load.message)
    assert load.code == "misaligned" and load.verdict
    assert f"! kernels.py:{load.location.line}: `x_ptr` is loaded 2 bytes" in str(explanation)
    assert "vector=1" in explanation["coalesce"].diff and not explanation["dots"].diff


@pytest.mark.parametrize(("block", "width", "opcode"), [(1024, 16, "v4.b32"), (256, 8, "v2.b32"), (128, 4, "b32")])
@pytest.mark.usefixtures("warps_as_given")
def test_the_width_is_that_of_the_ptx(block, width, opcode):
    explanation = scale.explain(FLOAT, FLOAT, 4096, 2.0, block)
    assert [finding.label for finding in found(explanation, "access")] == [f"{width} B"] * 2
    assert set(re.findall(r"(?:ld|st)\.global\.(\S+)", explanation.ptx)) == {opcode}
    assert (f"only {block} elements for 128 threads" in explanation.findings[0].message) == (width < 16)


@pytest.mark.parametrize(
    ("arch", "options", "load", "dot", "loop"),
    [
        ("sm_90a", {}, "TMA", "wgmma", "specialised"),
        ("sm_80", {}, "16 B", "mma.sync", "3 stages"),
        ("sm_80", {"num_stages": 1}, "16 B", "mma.sync", "plain"),
        ("sm_90a", {"num_warps": 2}, "16 B", "mma.sync", "3 stages"),
    ],
)
def test_a_matmul(arch, options, load, dot, loop):
    explanation = explained("matmul", arch, **options)
    firsts = [found(explanation, section)[0] for section in ("access", "dot", "loop")]
    assert [finding.label for finding in firsts] == [load, dot, loop]
    advice = " ".join(finding.advice for finding in firsts)
    assert re.findall(r"`(num_\w+)=[34]`", advice) == list(options)


def test_nothing_is_launched_and_a_dtype_stands_for_an_array():
    x, out = normal(128), unwritten(128)
    explanation = scale.explain(x, out, 128, 2.0, grid=lambda named: (named["n"] // named["BLOCK"],))
    assert np.isnan(out).all() and explanation.grid == (1, 1, 1)
    assert scale.explain(np.float32, np.float32, 128, 2.0).ptx == explanation.ptx
    with pytest.raises(TypeError, match="missing 1 required"):
        scale.explain(x, out, 128)
    with pytest.raises(KeyError, match="no pass 'lunch' ran"):
        explanation["lunch"]


def test_a_launch_that_breaks_an_assumption_is_explained_as_it_runs():
    arguments = FLOAT, FLOAT, FLOAT, FLOAT, FLOAT.copy(), 8, 1024, 1e-5, 1024
    explanation = kernels.rms_norm_backward.explain(*arguments, grid=(1,))
    assert "may overlap" in explanation.notes[0] and "cp.async" not in explanation.ptx
    ran = kernels.rms_norm_backward[(1,)](*arguments)
    assert ran.request.options.disabled == explanation.request.options.disabled != ()


def test_of_an_autotuners_configurations_only_the_chosen_one_is_explained():
    times = iter([3, 1, 2])
    configs = [minitri.Config({"BLOCK": size}) for size in (128, 256, 512)]
    tuned = minitri.autotune(configs, ["n"], do_bench=lambda call, quantiles: (call(), next(times))[1])(afresh(scale))
    x, out = normal(512), unwritten(512)
    with recording() as explanations:
        for _ in range(2):
            tuned[lambda named: (512 // named["BLOCK"],)](x, out, 512, 2.0)
    assert ["BLOCK=256" in each.configuration for each in explanations] == [True]
    assert "BLOCK=256" in tuned.explain(x, out, 512, 2.0).configuration


def crash(context):
    context.kernel.body.ops.clear()
    raise ZeroDivisionError("a fault in the pass")


def corrupt(context):
    del context.kernel.body.ops[0]


@pytest.mark.parametrize(("run", "words"), [(crash, "ZeroDivisionError: a fault"), (corrupt, "left the IR malformed")])
@pytest.mark.parametrize("after", [None, "coalesce", "layouts", "barriers"])
def test_all_before_a_crash_is_kept(run, words, after):
    with minitri.insert_pass(run, after=after):
        explanation = kernels.matmul.explain(*LAUNCHES["matmul"], grid=(4,))
    *_, before, failed = explanation.passes
    assert (before.name, failed.name) == (after or "front end", run.__name__)
    assert words in failed.error and failed.ir == before.ir
    assert explanation.error and not explanation.ptx and explanation.resources is None
    assert f"failed in `{run.__name__}`" in str(explanation) and words in explanation.html()


@minitri.jit
def misshapen(x_ptr):
    tl.store(x_ptr + tl.arange(3, 0), 0.0)


def test_an_error_in_the_source_is_explained():
    explanation = misshapen.explain(FLOAT)
    assert isinstance(explanation.error, minitri.CompilationError) and len(explanation.passes) == 1
    assert "tl.arange(3, 0)" in str(explanation) and "tl.arange(3, 0)" in explanation.html()


@pytest.mark.parametrize(
    ("warps", "registers", "shared", "blocks", "limit"),
    [(4, 32, 0, 16, "the number of warps"), (8, 129, 0, 1, "registers"), (4, 72, 0, 7, "registers"),
     (4, 32, 49152, 4, "shared memory"), (1, 16, 0, 32, "the number of blocks")],
)  # fmt: skip
def test_occupancy_on_an_h100(warps, registers, shared, blocks, limit):
    kernel = minitri.ir.parse(f"kernel k() {{target='sm_90a', num_warps={warps}, shared={shared}}} {{\nyield\n}}")
    used = measure(kernel, ptxas.Assembly(b"", f"Used {registers} registers"), "")
    assert (used.blocks, used.limited_by, used.occupancy) == (blocks, limit, blocks * warps / 64)


@pytest.mark.skipif(ptxas.find() is None, reason="needs ptxas")
def test_spills_are_reported():
    used = kernels.softmax.explain(HALF, HALF, 8192, 8192, 8192, num_warps=4, maxnreg=32).resources
    assert used.registers <= 32 and used.spilled > 0


def test_it_works_with_no_ptxas():
    with settings.override(ptxas="none"):
        explanation = scale.explain(FLOAT, FLOAT, 128, 2.0)
        assert explanation.resources.registers is None and not explanation.sass
        assert "There is no ptxas" in str(explanation)


def test_a_notebook_gets_the_page_in_a_frame():
    explanation = explained("add")
    assert html.unescape(re.fullmatch(r'<iframe [^<>]*srcdoc="([^"]*)"></iframe>', explanation._repr_html_())[1]) == (
        explanation.html()
    )
