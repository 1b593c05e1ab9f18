"""The page, used in headless Chromium as a reader would use it."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
from support.browser import browsing, in_sight, press, texts
from support.explained import FLOAT, HALF, LAUNCHES, explained
from support.kernels import load_module, write_module

import minitri
import minitri.language as tl
from bench import kernels
from minitri.explain import recording, render_page, sass
from minitri.sim import SimulationError

pytestmark = pytest.mark.simulator

MARKUP = "</script><img src=x onerror=window.injected=1><!--{{data}}"
AWKWARD = f"""
    @minitri.jit
    def awkward(x_ptr, LABEL: tl.constexpr):
        größe = tl.load(x_ptr + tl.arange(0, 128))  # {MARKUP}
        tl.device_print(LABEL, tl.sum(größe))
"""
VIEWS = "Summary", "Passes", "Code", "Pictures", "Speed"


def crash(context):
    """<img src=x onerror=window.injected=1>: a title with markup."""
    raise RuntimeError(MARKUP)


@minitri.jit
def halves(x_ptr, out_ptr):
    row = tl.program_id(0)
    x = tl.load(x_ptr + row * 96 + tl.arange(0, 96))
    tl.store(out_ptr + row * 48 + tl.arange(0, 48), x[:48] + x[48:])


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browsing(tmp_path_factory.mktemp("page")) as opened:
        yield opened


@pytest.fixture(autouse=True)
def no_script_fails(tab):
    yield
    errors, tab.errors = tab.errors, []
    assert errors == []


@pytest.fixture(scope="module")
def disassembler():
    with pytest.MonkeyPatch.context() as patch:
        if triton := importlib.util.find_spec("triton"):  # which comes with an nvdisasm
            patch.setenv("CUDA_HOME", str(Path(triton.origin).parent / "backends" / "nvidia"))
        yield sass.find_disassembler()


@pytest.fixture(scope="module")
def both(tab, disassembler):
    """The address of a page whose kernel 0 is attention, and whose kernel 1 is a matmul."""
    matmul = kernels.matmul.explain(*LAUNCHES["matmul"], grid=(16,), arch="sm_90a")
    attention = kernels.attention.explain(*LAUNCHES["attention"], grid=(4,), arch="sm_90a")
    return tab.save(render_page([attention, matmul]))


@pytest.fixture(scope="module")
def awkward(tab):
    function = load_module(write_module(tab.folder, AWKWARD, "a&b 'c'")).awkward
    with minitri.insert_pass(crash, after="layouts"):
        crashed = kernels.softmax.explain(*LAUNCHES["softmax"])
    variants = [function.explain(FLOAT, label, grid=(1,)) for label in (MARKUP, "<img src=y>")]
    return render_page([*variants, crashed], MARKUP)


def where(page):
    """The kernel, the view, and the name of the pass if there is one."""
    return (*texts(page, "#kernels :checked, [aria-selected=true], .head code:not(#following *)"),)


def source_line(page, words):
    return page.locator("#source .line", has_text=words).first


def lit_in(page, label):
    return texts(page, f".listing[aria-label={label}] .line.lit")


def value(page, name):
    return page.locator(".line:not(.old) .value", has_text=re.compile(rf"^%{name}\.")).first


def unfold(page):
    page.evaluate("document.querySelectorAll('#view button.gap').forEach(gap => gap.click())")


def test_the_page_stands_alone(awkward):
    text = re.sub(r"<title>.*", "", awkward, count=1)
    assert not re.search(r"<\w[^<>]* (src|href)=|@import|https?://", text)
    assert text.count("</script>") == 2 and len(explained("attention").html()) < 1_000_000


def test_it_opens_on_the_summary_and_builds_nothing_else(tab, both):
    page = tab.open(both)
    assert where(page) == ("attention", "Summary") and page.locator("*").count() < 1000
    assert page.locator(".tile").count() == 4
    assert page.locator(".finding").count() == len(explained("attention").findings)


# The code


def test_a_line_of_source_lights_up_what_it_became(tab, both):
    page = tab.open(f"{both}#0/Code")
    source_line(page, "p = tl.exp2").click()
    ir, ptx = lit_in(page, "IR"), lit_in(page, "PTX")
    assert any("ex2" in line for line in ir) and not any("wgmma" in line for line in ir + ptx)
    assert any("ex2.approx" in line for line in ptx) and in_sight(page.locator("[aria-label=PTX] .lit").first)
    source_line(page, "attend(acc, total, top, q, k_ptr, v_ptr, m, m0,").click()
    assert any("wgmma" in line for line in lit_in(page, "IR"))  # a call lights up all that was inlined


def test_the_sass_lights_up_too(tab, both, disassembler):
    if disassembler is None:
        pytest.skip("needs nvdisasm")
    page = tab.open(f"{both}#0/Code")
    source_line(page, "p = tl.exp2").click()
    lit = lit_in(page, "SASS")
    assert any("MUFU.EX2" in line for line in lit) and not any("HGMMA" in line for line in lit)


def test_a_value_or_an_instruction_leads_back_to_its_source(tab, both):
    page = tab.open(f"{both}#0/Code")
    value(page, "decay").dispatch_event("click")
    values = texts(page, ".value.lit")
    assert len(values) > 1 and len(set(values)) == 1
    assert texts(page, "#source mark") == ["tl.exp2(top - new_top)"]
    assert any("ex2.approx" in line for line in lit_in(page, "PTX"))
    page.locator("[aria-label=PTX] .line", has_text="st.global").first.dispatch_event("click")
    assert ["tl.store(lse_ptr" in line for line in texts(page, "#source .line.lit")] == [True]
    press(page, "Escape")
    assert page.locator(".lit, mark").count() == 0
    page.focus("#source .listing")
    press(page, "Home", "ArrowDown")
    assert page.locator("#source .line.lit").count() == 1


# The address


def test_back_returns_to_the_last_kernel_view_or_pass(tab, both):
    page = tab.open(both)
    visited = [where(page)]
    for key in ("2", "j", "]", "4"):
        press(page, key)
        visited.append(where(page))
    assert len(set(visited)) == 5
    for expected in reversed(visited[:-1]):
        page.go_back()
        assert where(page) == expected
    page.go_forward()
    assert where(page) == visited[1]


def test_the_address_keeps_the_line(tab, both):
    line = explained("matmul")["front end"].kernel.body.find("dot")[0].location.line
    page = tab.open(f"{both}#1/Code//{line}")
    assert page.url.endswith(f"#1/Code//{line}") and "tl.dot" in texts(page, "#source .lit")[0]
    assert in_sight(page.locator("[aria-label=PTX] .lit").first)
    source_line(page, "b = tl.load").click()
    press(page, "2", "j")
    assert page.url.endswith(f"#1/Passes/dce/{line - 1}")
    page = tab.open(page.url)
    assert where(page) == ("matmul", "Passes", "dce") and "b = tl.load" in texts(page, "#source .lit")[0]


def test_a_damaged_address_gives_the_nearest_view(tab, both):
    page = tab.open(both)
    first = "attention", "Passes", "front end"
    for damaged, expected in {
        "0/Passes/1x": first, "0/Passes/1.5/x": first, "0/passes/999": first, "-1/Passes/-1/-1": first,
        "length/constructor/length": ("attention", "Summary"), "%/%/%": ("attention", "Summary"),
        "1/Cod": ("matmul", "Summary"), "matmul/Passes/coalesce/0": ("matmul", "Passes", "coalesce"),
    }.items():  # fmt: skip
        page.goto(f"{both}#{damaged}")
        assert where(page) == expected and page.locator("#view h1").is_visible(), damaged
    assert where(tab.open(f"{both}#0/Passes/1x")) == first


# The passes


def test_keys_go_through_the_passes_that_did_something(tab, both):
    steps = explained("attention").passes
    taken_over = "pipeline", "prefetch"
    expected = [step.name for step in steps if step.changed or step.remarks or step.name in (*taken_over, "ptx")]
    page = tab.open(f"{both}#0/Passes")
    assert page.locator(".steps details button").count() == len(steps) - len(expected) > 0
    for name in expected:
        assert where(page)[2] == name
        press(page, "j")


def test_passes_have_titles_and_a_search(tab, both):
    page = tab.open(f"{both}#1")
    press(page, "/")
    assert {"Memory coalescing", "Software pipelining"} <= set(texts(page, ".steps .title"))
    page.keyboard.type("warp specialization")  # it has a `t`, which is otherwise a key of the page's
    assert texts(page, ".steps .name")[0] == "specialize" and page.get_attribute("html", "data-theme") is None
    press(page, "Enter")
    assert texts(page, "h1") == ["Warp specialisation"]
    page.fill("#search", "a_ptr")
    assert "coalesce" in texts(page, ".steps .name")
    page.fill("#search", "<b>lunch")
    assert texts(page, ".steps") == ["No pass mentions that."]


def test_a_finding_links_to_its_pass(tab, both):
    page = tab.open(f"{both}#1")
    assert page.locator(".finding:not(:has(.link))").count() == 0
    page.locator(".finding", has_text="the dot uses wgmma").locator(".link").click()
    assert where(page)[2] == "dots" and "the dot uses wgmma" in texts(page, ".remark.lit")[0]


def test_a_pass_says_what_it_did_to_this_kernel(tab, both):
    page = tab.open(f"{both}#1/Passes/pipeline")
    assert "warp specialisation has done this work" in texts(page, ".outcome")[0]
    page.click(".outcome .link")
    assert where(page)[2] == "specialize"
    page.goto(f"{both}#1/Passes/allocate")
    assert "No bytes are reused" in texts(page, ".outcome")[0] and "not from this kernel" in texts(page, ".about")[0]
    page.goto(f"{both}#1/Passes/lower-gathers")
    assert "has no gather or histogram" in texts(page, ".outcome")[0]


def test_a_pass_shows_its_explanation_remarks_and_changes(tab, both):
    step = explained("attention")["coalesce"]
    page = tab.open(f"{both}#0/Passes/coalesce")
    assert step.explanation.lower().startswith(f"{texts(page, 'h1')[0]}: {texts(page, '.lead')[0]}".lower())
    assert "bytes at a time" in texts(page, ".remark")[0]
    added = [line[1:] for line in step.diff.splitlines()[2:] if line.startswith("+")]
    assert texts(page, ".line:is(.added, .grown)") == added
    press(page, "d")
    assert page.locator(".pair > .removed + .added").count() == page.locator(".line.removed").count() == len(added)
    unfold(page)
    assert texts(page, ".pair > :first-child") == [text for text, _ in step.before]
    assert texts(page, ".pair > :last-child") == [text for text, _ in step.lines]
    press(page, "d")
    unfold(page)
    assert texts(page, "#view .line") == [text for text, _ in step.lines]


def test_a_diff_shows_the_change_and_little_else(tab, both):
    page = tab.open(f"{both}#1/Passes/interface")
    assert "launch {written=(2,)}" in texts(page, ".line.added") and not texts(page, ".line.removed")
    assert len("".join(texts(page, "#view .line"))) < 200
    page.goto(f"{both}#1/Passes/number-loops")
    assert "".join(texts(page, ".edit")) == "{number=0}" and page.locator(".line.grown").count() == 1
    page.goto(f"{both}#1/Passes/persist")  # which puts a loop round nearly everything
    press(page, "d")
    unfold(page)
    sides = "pairs => pairs.map(pair => [pair.dataset.kind, ...[...pair.children].map(side => side.textContent)])"
    pairs = page.locator(".pair").evaluate_all(sides)
    assert sum(kind == "same" and old != new for kind, old, new in pairs) > 10
    changed = [[re.search(r"(?<!\S)[a-z_]+", side)[0] for side in sides] for kind, *sides in pairs if kind == "changed"]
    assert changed and all(old == new for old, new in changed)


def test_a_followed_value_stays_in_sight_through_its_copies(tab, both):
    page = tab.open(f"{both}#0/Passes/layouts")
    value(page, "decay").dispatch_event("click")
    while where(page)[2] != "rotate":
        press(page, "j")
        assert any(map(in_sight, page.locator(".value.lit").all())), where(page)
    assert re.search(r"turned %decay\.\d+ into %decay\.\d+, %decay\.\d+\.", texts(page, "#following")[0])
    press(page, "3")
    assert len(set(texts(page, ".value.lit"))) == 2 and in_sight(page.locator(".value.lit").first)
    # A copy leads back to its original.
    page.goto(f"{both}#0/Passes/dce")
    press(page, "3")
    value(page, "decay").dispatch_event("click")
    press(page, "2")
    assert len(set(texts(page, ".value.lit"))) == 1 and in_sight(page.locator(".value.lit").first)


def test_blocks_that_are_cut_into_tiles(tab):
    explanation = halves.explain(np.zeros((4, 96), np.float32), np.zeros((4, 48), np.float32), grid=(4,))
    page = tab.open(tab.save(explanation.html()))
    assert "block of 96 is cut into tiles" in texts(page, ".access .finding")[0]
    page.locator(".shape .finding", has_text="an extent of 96 is split into 64 + 32").locator(".link").click()
    assert texts(page, "h1") == ["Type legalisation"]
    page.locator(".old .value", has_text="%x.").first.click()
    tiles = [line for line in lit_in(page, "IR") if re.match(r" *%x\.\d+ = load", line)]
    assert [line.rpartition(" ")[2] for line in tiles] == ["f32[96]", "f32[64]", "f32[32]"]
    assert re.search(r"turned %x\.\d+ into %x\.\d+, %x\.\d+\.", texts(page, "#following")[0])
    press(page, "4")
    assert texts(page, ".array .readout") == ["reads within [0:1, 0:96]", "writes within [0:1, 0:48]"]


# The pictures


def test_each_picture_has_a_legend_axes_and_definitions(tab, both):
    page = tab.open(f"{both}#1/Pictures")
    axes = {
        "programs": ("rows", "columns"), "timeline": ("time", "buffer 0"), "memory": ("offset in bytes", "first op"),
        "layout": ("row", "column"), "banks": ("cycles", "bank"), "sectors": ("byte", "addresses"),
    }  # fmt: skip
    for kind, titles in axes.items():
        figure = page.locator(f"figure[data-kind={kind}]").first
        assert all(title in " ".join(texts(figure, "svg text, .ruler")) for title in titles), kind
        colours = figure.locator(".legend i").evaluate_all("all => all.map(i => getComputedStyle(i).backgroundColor)")
        assert len(set(colours)) > 1 and "rgba(0, 0, 0, 0)" not in colours, kind
    assert {"Swizzle", "Phase", "Bank", "Sector", "Layout", "Program"} <= set(texts(page, ".terms dt"))
    blank = "bars => bars.filter(bar => bar.nextElementSibling?.matches('text.inside') !== true).length"
    bars = page.locator("[data-kind=timeline] rect[class^=hue]")
    assert bars.count() > 20 and bars.evaluate_all(blank) == 0


@minitri.jit
def column(x_ptr, out_ptr, stride):
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride))


def test_no_label_of_a_picture_is_cut_off_or_lies_on_another(tab):
    wide = np.empty((4096, 4096), np.float16)
    matmul = kernels.matmul.explain(*[wide] * 2, wide.copy(), *[4096] * 4, 1, 128, 256, 64, grid=(512,), num_warps=8)
    strided = column.explain(np.float32, np.float32, 1 << 20, grid=(1,))
    address = tab.save(render_page([matmul, strided]))
    # A text's box is taller than its ink, so the boxes of two lines may meet a little.
    troubles = """labels => labels.flatMap(label => {
        const box = label.getBoundingClientRect();
        const frame = label.ownerSVGElement.getBoundingClientRect();
        const meets = other => {
            const theirs = other.getBoundingClientRect();
            const across = Math.min(box.right, theirs.right) - Math.max(box.left, theirs.left);
            const down = Math.min(box.bottom, theirs.bottom) - Math.max(box.top, theirs.top);
            return other !== label && across > 1 && down > Math.min(box.height, theirs.height) / 4;
        };
        const isCut = box.left < frame.left - 1 || box.right > frame.right + 1;
        return isCut || [...label.ownerSVGElement.querySelectorAll("text")].some(meets) ? [label.textContent] : [];
    })"""
    for kernel in range(2):
        labels = tab.open(f"{address}#{kernel}/Pictures").locator("figure svg text")
        assert labels.count() > 20
        assert labels.evaluate_all(troubles) == []


def test_a_layout_tells_who_holds_an_element(tab, both):
    page = tab.open(f"{both}#0/Pictures")
    page.focus("canvas[tabindex]")
    press(page, "ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight")
    # In a wgmma's result, a row is shared by four lanes that hold two columns each.
    assert texts(page, "[data-kind=layout] .readout")[0] == "[1, 3] is in register 1 of thread 5: warp 0, lane 5"


def test_what_each_program_touches(tab, both):
    page = tab.open(f"{both}#1/Pictures")
    page.focus(".chooser input")
    press(page, "ArrowRight")  # programs go down the result before they go across
    assert texts(page, ".array .readout") == [
        "reads within [64:128, 0:256]", "reads within [0:256, 0:64]", "writes within [64:128, 0:64]",
    ]  # fmt: skip
    result = page.locator("[data-name=c_ptr] svg")
    whole = result.bounding_box()
    result.click(position={"x": whole["width"] * 0.9, "y": whole["height"] * 0.6})
    assert texts(page, ".chooser output") == ["Program 14"]
    part = result.locator(".chosen path").bounding_box()
    assert (part["x"] - whole["x"]) / whole["width"] == pytest.approx(0.75, abs=0.02)
    assert part["height"] / whole["height"] == pytest.approx(0.25, abs=0.03)


# Small screens, keys, names and faults


def test_a_phone(tab, both):
    page = tab.open(f"{both}#1", width=390)
    for view in VIEWS:
        page.get_by_role("tab", name=view).click()
        overflows = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.locator("html, #view .scroll").evaluate_all(overflows) == 0, view
    press(page, "3")
    for stage in ("IR", "PTX"):
        page.locator(".stages button", has_text=stage).click()
        line = page.locator(f"[aria-label={stage}] .line", has_text=re.compile(r"\bmul\b")).first
        line.scroll_into_view_if_needed()
        assert line.bounding_box()["width"] > 360 and line.bounding_box()["height"] <= 36
    press(page, "2")
    page.click("button.narrow")
    page.locator(".steps button", has_text="Memory coalescing").click()
    assert page.locator("#view .listing").bounding_box()["width"] > 340 and not page.is_visible(".steps")


def test_keys_keep_the_focus(tab, both):
    page = tab.open(f"{both}#1/Passes/coalesce")
    for part in ("#view .listing", ".steps [aria-current=true]", "#source .listing"):
        page.focus(part)
        for key in "jdtk":
            press(page, key)
            assert page.locator(f"{part}:focus").count() == 1, (part, key)
    page.focus(".remark")
    press(page, "j")
    assert page.locator("#view :focus").count() == 1
    press(page, "4")
    page.focus("canvas[tabindex]")
    scrolled = page.eval_on_selector(".scroll", "view => view.scrollTop")
    press(page, "t")
    assert page.locator("canvas:focus").count() == 1
    assert page.eval_on_selector(".scroll", "view => view.scrollTop") == scrolled > 0


def test_light_and_dark(tab, both):
    page = tab.open(both)
    colours = [press(page, "t") or page.evaluate("getComputedStyle(document.body).backgroundColor") for _ in range(2)]
    darker, lighter = sorted(int(re.search(r"\d+", colour)[0]) for colour in colours)
    assert darker < 50 and lighter > 200


def test_variants_are_named_by_how_they_differ(tab):
    variants = [halves.explain(x, FLOAT) for x in (FLOAT, HALF, FLOAT.ravel()[1:], FLOAT)]
    assert texts(tab.open(tab.save(render_page(variants))), "#kernels option") == [
        "halves (x_ptr: *fp32, x_ptr aligned to 16 B) #1",
        "halves (x_ptr: *fp16, x_ptr aligned to 16 B)",
        "halves (x_ptr: *fp32, x_ptr aligned to 4 B)",
        "halves (x_ptr: *fp32, x_ptr aligned to 16 B) #2",
    ]


def test_a_launch_that_goes_out_of_bounds_is_shown_as_a_fault(tab):
    x = np.zeros((4, 96), np.float32)
    out = np.zeros((5, 48), np.float32)
    with recording() as explanations:
        halves[(4,)](x.astype(np.float16), out)
        halves[(4,)](x, out)
        with pytest.raises(SimulationError):
            halves[(5,)](x, out)
    page = tab.open(tab.save(render_page(explanations)))
    assert where(page) == ("(!) halves (x_ptr: *fp32)", "Summary") and in_sight(page.locator(".fault .finding").first)
    failed, found = texts(page, ".fault .finding")
    assert "out of bounds of 'x_ptr'" in failed and "program (4, 0, 0) reads x_ptr out of bounds" in found
    assert ["tl.load" in line for line in texts(page, "#source .failed")] == [True]
    assert page.locator(".access .badge.bad").count() == 1
    press(page, "4")
    assert page.is_visible("#alarm") and texts(page, ".chooser output, .readout .bad") == [
        "Program 4", "reads out of bounds",
    ]  # fmt: skip
    press(page, "[")
    assert not page.is_visible("#alarm")


def test_the_users_text_stays_text(tab, awkward):
    page = tab.open(f"{tab.save(awkward)}#0")
    seen = ""
    for key in ("1", "2", "3", "4", "]", "1", "]", "2"):
        press(page, key)
        seen += page.text_content("#columns")
        assert page.locator("img, #columns script").count() == 0 and page.evaluate("window.injected") is None
    assert f"# {MARKUP}" in seen and f"prefix='{MARKUP}" in seen and "größe" in seen and "a&b 'c'.py" in seen
    assert "LABEL='<img src=y>'" in texts(page, "#kernels option")[1]


def test_a_crash_is_shown_after_all_that_came_before(tab, awkward):
    page = tab.open(tab.save(awkward))
    press(page, "2")
    assert where(page) == ("(!) softmax", "Passes", "crash") and f"RuntimeError: {MARKUP}" in texts(page, ".error")[0]
    assert texts(page, ".steps .name")[-2] == "layouts" and page.locator("#view .line").count() > 10
    press(page, "1", "3", "4")


def test_the_page_works_in_a_notebooks_frame(tab):
    page = tab.open(tab.save(explained("matmul")._repr_html_()), width=900)
    frame = page.frame_locator("iframe")
    frame.locator(".finding .link").first.click()
    assert texts(frame, "h1") == ["Warp specialisation"] and "#" not in page.url


def test_the_view_of_speed(tab):
    configs = [minitri.Config({"BM": side, "BN": side, "BK": 64}) for side in (64, 128)]
    arrays = (np.empty((2048, 2048), np.float16) for _ in range(3))
    explanation = minitri.autotune(configs, ["M"])(kernels.matmul).explain(
        *arrays, *[2048] * 4, 1, grid=lambda named: (2048**2 // named["BM"] ** 2,), gpu="A100"
    )
    speed = explanation.speed
    page = tab.open(tab.save(explanation.html()))
    assert texts(page, ".brief b") == [str(speed).splitlines()[1].partition(". ")[0]]
    page.click(".brief button")
    assert page.url.endswith("#0/Speed") and texts(page, ".tile b")[1:3] == [
        "tensor cores",
        f"{speed.share_of_peak:.0%}",
    ]
    assert page.locator("figure").count() == page.locator("figure .legend").count() == 5

    # The point lies under the roof by the logarithm of its share, on a scale that the ticks give.
    ticks = page.eval_on_selector_all(
        "[data-kind=roofline] text[class=end]", "all => all.map(x => +x.getAttribute('y'))"
    )
    drop = page.locator(".drop").evaluate("path => path.getBBox().height")
    assert 10 ** (-drop / (ticks[0] - ticks[1])) == pytest.approx(speed.share_of_peak, rel=0.01)
    assert {"TFLOP/s", "FLOP for each byte of DRAM", "multiprocessors"} <= set(
        page.locator("svg text").all_text_contents()
    )
    room = 108 * speed.estimate.resident
    drawn = page.eval_on_selector_all("[data-kind=chip] path.key-point", "all => all.map(x => x.getAttribute('d'))")
    assert [path.count("M") for path in drawn] == [room, 256 - room]

    page.click("[data-kind=lines] .cost")
    assert "tl.dot" in texts(page, "#source .line.lit")[0]
    assert texts(page, "[data-kind=ranking] .chosen .name")[0].startswith("BM=128")
