"""Each way in which ptxas can fail names its cause and its remedy."""

import os
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.kernels import afresh, put
from support.programs import mark

import minitri
from minitri import settings
from minitri.driver import ptxas
from minitri.errors import PTXASError
from minitri.ptxgen.module import ROOM, WAITS
from minitri.runtime.registers import assemble_well


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Makes a ptxas out of a shell script."""
    if os.name != "posix":
        pytest.skip("needs a shell")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def make(script):
        path = tmp_path / "ptxas"
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "release 11.0, V11.0.1" && exit\n{script}\n')
        path.chmod(0o700)
        return ptxas.Ptxas(path)

    return make


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'fatal: Unsupported .version 8.0' >&2; exit 255", "11.0.1 is too old.*pip install"),
        ("kill -SEGV $$", "crashed with signal 11"),
        ("exec sleep 30", "did not finish in 0.5 s.*MINITRI_PTXAS_TIMEOUT"),
        ("echo 'line 9; error: no such thing' >&2; exit 255", "refused the kernel.*no such thing"),
        ("exit 0", "wrote no machine code"),
    ],
)
def test_a_failure_keeps_the_ptx_and_gives_the_command(fake, script, words):
    assembler = fake(script)
    with settings.override(ptxas_timeout=0.5 if "sleep" in script else 60), pytest.raises(PTXASError) as caught:
        assembler.assemble(mark().ptx, "sm_80")
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert re.search(words, message, re.DOTALL) and f"{assembler.path} --gpu-name=sm_80" in message
    assert Path(re.search(r"kept in (\S+)\. ", message)[1]).read_text() == mark().ptx


def test_a_setting_that_names_no_program_is_an_error(tmp_path):
    with settings.override(ptxas=tmp_path / "nothing"), pytest.raises(PTXASError, match="MINITRI_PTXAS names"):
        ptxas.find()


def test_an_unknown_gpu_is_named(fake):
    assembler = fake("""echo "fatal: Value 'sm_110' is not defined for option 'gpu-name'" >&2; exit 255""")
    with pytest.raises(PTXASError, match="11.0.1 does not know sm_110.*pip install"):
        assembler.assemble(mark().ptx, "sm_110")


@pytest.mark.parametrize(("backend", "chosen"), [("sim", "98.1.0"), ("cuda", "12.100.3")])
def test_the_newest_whose_code_the_driver_loads_is_found(mock_gpu, tmp_path, monkeypatch, backend, chosen):
    for at, version in enumerate(["12.9.86", "98.1.0", "broken", "12.100.3", "11.8.0"]):
        path = tmp_path / str(at) / "nvidia" / "cu13" / "bin" / "ptxas"
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\necho V{version}\n")
        path.chmod(0o700)
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / str(at))])
    with settings.override(ptxas="", backend=backend):
        assert ptxas.find().version() == chosen


def test_without_ptxas_kernels_run_and_only_the_cubin_is_missing(each_device):
    out = np.zeros(1, np.float32)
    with settings.override(ptxas="none"):
        kernel = afresh(put)[(1,)](out, 2.0)
        with pytest.raises(PTXASError, match="no ptxas.*pip install"):
            kernel.asm["cubin"]
    assert out[0] == 2


def test_another_ptxas_is_another_cache_entry(fake, fresh_cache):
    cubins = []
    for text in ("first", "the second"):
        assembler = fake(f'for last; do :; done; printf "{text}" > "$last"; echo "Used 5 registers"')
        with settings.override(ptxas=assembler.path):
            cubins.append(afresh(put).warmup(minitri.MockTensor(np.float32), 2.0, grid=(1,)).asm["cubin"])
    assert cubins == [b"first", b"the second"]


def test_the_real_one_reports_registers_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assembly = (ptxas.find() or pytest.skip("needs ptxas")).assemble(mark().ptx, "sm_80")
    assert assembly.cubin.startswith(b"\x7fELF") and 0 < assembly.registers < 32 and assembly.local_bytes == 0
    assert not list(tmp_path.iterdir())


def registers_kept(fake, first, directive, second, warps=4):
    """Under a ptxas that reports `second` if the PTX has the directive, and else `first`."""
    script = f"""
        for word; do case $word in *.ptx) ptx=$word;; *.cubin) echo code > $word;; esac; done
        if grep -q '{directive}' $ptx; then echo '{second}' >&2; else echo '{first}' >&2; fi
    """
    with settings.override(ptxas=fake(script).path):
        return afresh(put).warmup(np.float32, 2.0, grid=(1,), num_warps=warps).assembly.registers


@pytest.mark.parametrize(("first", "spilled", "kept"), [(34, 0, 32), (34, 8, 34), (40, 0, 40)])
def test_a_kernel_just_over_32_registers_is_held_to_them_unless_it_spills(fake, fresh_cache, first, spilled, kept):
    held = f"{spilled} bytes stack frame, Used 32 registers"
    assert registers_kept(fake, f"Used {first} registers", "maxnreg 32", held) == kept


@pytest.mark.parametrize(("first", "second", "kept"), [(5000, 1400, 255), (5000, 6000, 32), (16, 0, 32)])
def test_a_kernel_that_spills_heavily_with_few_registers_is_given_all(fake, fresh_cache, first, second, kept):
    few, many = f"{first} bytes stack frame, Used 32 registers", f"{second} bytes stack frame, Used 255 registers"
    assert registers_kept(fake, few, "minnctapersm 1", many) == kept


@pytest.mark.parametrize(("spilt", "kept"), [(4000, 255), (0, 32)])
def test_a_kernel_that_spills_heavily_with_all_the_registers_is_assembled_once(fake, spilt, kept):
    """A second run would show here, since this ptxas does better under any bound."""
    script = f"""
        for word; do case $word in *.ptx) ptx=$word;; *.cubin) echo code > $word;; esac; done
        if grep -q maxnreg $ptx; then echo Used 32 registers
        else echo 600 bytes stack frame, {spilt} bytes spill stores, Used 255 registers; fi >&2
    """
    assert assemble_well(fake(script), f"{WAITS}\n.reqntid 128\n", "sm_75", ()).registers == kept


@pytest.mark.usefixtures("warps_as_given")
@pytest.mark.parametrize(("warps", "first", "kept"), [(16, 86, 108), (16, 64, 64), (16, 120, 120), (8, 86, 86)])
def test_a_block_that_is_alone_on_a_multiprocessor_is_offered_the_idle_registers(fake, fresh_cache, warps, first, kept):
    assert registers_kept(fake, f"Used {first} registers", "minnctapersm 1", "Used 108 registers", warps) == kept


@pytest.mark.parametrize(("room", "loads", "first", "kept"), [(3, 32, 32, 160), (3, 31, 32, 32), (3, 32, 96, 96)])
def test_registers_are_not_saved_for_blocks_that_shared_memory_keeps_out(fake, room, loads, first, kept):
    script = f"""
        for word; do case $word in *.ptx) ptx=$word;; *.cubin) echo code > $word;; esac; done
        if grep -q 'minnctapersm {room}' $ptx; then echo Used 160 registers; else echo Used {first} registers; fi >&2
    """
    ptx = f"{ROOM}{room}\n.reqntid 128\n" + "ld.global.b32 %r0, [%d0];\n" * loads
    assert assemble_well(fake(script), ptx, "sm_90a", ()).registers == kept
