"""The tool that compares two commits' PTX."""

from scripts.diff_ptx import differences

KERNEL = ".loc 1 {line} 0\nmov.u32 %r{a}, %tid.x;\n{extra}add.s32 %r{b}, %r{a}, %r{a};\nbra $done_{a};\n"


def test_only_real_changes_are_reported(tmp_path):
    plain = KERNEL.format(line=1, a=1, b=2, extra="")
    files = {
        "before/renumbered.ptx": plain,
        "after/renumbered.ptx": KERNEL.format(line=9, a=7, b=3, extra=""),
        "before/longer.ptx": plain,
        "after/longer.ptx": KERNEL.format(line=1, a=1, b=3, extra="neg.s32 %r2, %r1;\n"),
        "before/other_operand.ptx": plain,
        "after/other_operand.ptx": KERNEL.format(line=1, a=1, b=1, extra=""),
        "before/lost.ptx": plain,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert differences(tmp_path / "before", tmp_path / "after") == (
        ["longer.ptx: -0 +1 of 3 lines", "lost.ptx: only before", "other_operand.ptx: -0 +0 of 3 lines"],
        4,
    )
