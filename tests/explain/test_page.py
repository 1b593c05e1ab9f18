"""The page in headless Chromium. `visit.js` does the clicking and typing, once, and these tests read what it saw."""

import html
import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.explained import FLOAT, LAUNCHES, explained
from support.kernels import load_module, write_module

import minitri
from bench import kernels
from minitri.explain import render_page, sass

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "</script><img src=x onerror=window.injected=1><!--{{data}}"
AWKWARD = f"""
    @minitri.jit
    def awkward(x_ptr, LABEL: tl.constexpr):
        größe = tl.load(x_ptr + tl.arange(0, 128))  # {MARKUP}
        tl.device_print(LABEL, tl.sum(größe))
"""


def crash(context):
    raise RuntimeError(MARKUP)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    awkward = load_module(write_module(folder, AWKWARD, "a&b 'c'")).awkward.explain(FLOAT, MARKUP)
    with minitri.insert_pass(crash, after="layouts"):
        crashed = kernels.softmax.explain(*LAUNCHES["softmax"])
    with pytest.MonkeyPatch.context() as patch:
        if triton := importlib.util.find_spec("triton"):  # which comes with an nvdisasm
            patch.setenv("CUDA_HOME", str(Path(triton.origin).parent / "backends" / "nvidia"))
        return folder, render_page([explained("attention"), awkward, crashed], MARKUP), sass.find_disassembler()


@pytest.fixture(scope="module")
def seen(page):
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    folder, text, _ = page
    watch = "<script>window.errors = []; window.onerror = message => errors.push(message)</script></head>"
    visit = f"<script>{(Path(__file__).parent / 'visit.js').read_text()}</script></body>"
    (folder / "page.html").write_text(text.replace("</head>", watch).replace("</body>", visit), encoding="utf-8")
    command = [
        CHROMIUM, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),  # it cannot start as root with one
        "--window-size=1400,900", "--dump-dom", f"{(folder / 'page.html').as_uri()}#0",
    ]  # fmt: skip
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    found = json.loads(html.unescape(re.search(r'(?s)id="seen">(.*)</pre>', dump)[1]))
    assert found["errors"] == []
    return found


def test_the_page_stands_alone(page):
    text = page[1]
    assert not re.search(r"<\w[^<>]* (src|href)=|@import|https?://", re.sub(r"<title>.*", "", text, count=1))
    assert text.count("</script>") == 2 and len(text) < 1_000_000


def test_it_opens_on_the_summary_and_builds_nothing_else(seen):
    opening = seen["opening"]
    assert opening["view"] == ["Summary"] and len(opening["tiles"]) == 4 and opening["size"] < 1000
    assert len(opening["findings"]) == len(explained("attention").findings)


def test_a_line_of_source_lights_up_what_it_became(seen):
    lit = seen["byLine"]
    assert any("ex2" in line for line in lit["ir"]) and not any("wgmma" in line for line in lit["ir"] + lit["ptx"])
    assert any("ex2.approx" in line for line in lit["ptx"]) and lit["inSight"]
    assert any("wgmma" in line for line in seen["byCall"])  # a call lights up all that was inlined


def test_the_sass_lights_up_too(page, seen):
    if page[2] is None:
        pytest.skip("needs nvdisasm")
    lit = seen["byLine"]["sass"]
    assert any("MUFU.EX2" in line for line in lit) and not any("HGMMA" in line for line in lit)


def test_a_value_or_an_instruction_leads_back_to_its_source(seen):
    lit = seen["byValue"]
    assert len(lit["values"]) > 1 and len(set(lit["values"])) == 1
    assert lit["marked"] == ["tl.exp2(top - new_top)"] and any("ex2.approx" in line for line in lit["ptx"])
    assert ["tl.store(lse_ptr" in line for line in seen["byPTX"]] == [True]
    assert seen["cleared"] == 0 and len(seen["byKeys"]) == 1


def test_keys_go_through_the_passes_that_did_something(seen):
    steps = explained("attention").passes
    expected = [step.name for step in steps if step.changed or step.remarks or step.name == "ptx"]
    assert seen["passes"]["visited"] == expected and len(seen["passes"]["folded"]) == len(steps) - len(expected) > 0


def test_a_pass_shows_its_explanation_remarks_and_changes(seen):
    shown, step = seen["coalesce"], explained("attention")["coalesce"]
    assert shown["lead"] == step.explanation.splitlines()[:1] and "bytes at a time" in shown["remarks"][0]
    assert shown["added"] == [line[1:] for line in step.diff.splitlines()[2:] if line.startswith("+")]
    assert shown["pairs"] == len(shown["removed"]) == len(shown["added"])
    assert shown["whole"] == shown["unfolded"] == [text for text, _ in step.lines]


def test_the_pictures(seen):
    assert set(seen["pictures"]["kinds"]) == {"timeline", "memory", "layout", "banks", "sectors"}
    # In a wgmma's result, a row is shared by four lanes that hold two columns each.
    assert seen["pictures"]["readout"] == "[1, 3] is in register 1 of thread 5: warp 0, lane 5"


def test_light_and_dark(seen):
    darker, lighter = sorted(int(re.search(r"\d+", colour)[0]) for colour in seen["backgrounds"])
    assert darker < 50 and lighter > 200


def test_the_users_text_stays_text(seen):
    assert seen["injected"] == 0 and f"# {MARKUP}" in seen["awkward"] and f"prefix='{MARKUP}" in seen["awkward"]
    assert "größe" in seen["awkward"] and "a&b 'c'.py" in seen["awkward"]


def test_a_crash_is_shown_after_all_that_came_before(seen):
    crashed = seen["crashed"]
    assert crashed["heading"] == ["crash"] and f"RuntimeError: {MARKUP}" in crashed["error"][0]
    assert crashed["steps"][-2].startswith("layouts") and crashed["ir"] > 10
