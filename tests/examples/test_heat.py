"""The stencil reports a time only where there is a GPU."""

import re
import runpy
from pathlib import Path


def test_only_a_gpu_is_timed(each_device, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "heat.py"))["main"](side=20, steps=2)
    printed = capsys.readouterr().out
    assert "matches NumPy's" in printed and ("in the simulator" in printed) == each_device.is_simulated
    assert bool(re.search(r"\d ms on", printed)) != each_device.is_simulated
