"""What the IR can say, though no pass yet writes it: three roles, and a block that is spread over a cluster."""

import numpy as np
import pytest
from support.arrays import is_hopper

import minitri
from minitri.driver import backend

pytestmark = pytest.mark.skipif(not is_hopper(), reason="needs sm_90a")

# One role copies rows in, a second squares them into another ring, and the third adds them up.
THREE_ROLES = """minitri-ir 2
progress {stage='selected'}
launch {threads=224}
kernel squares(%x: *i32, %out: *i32, %rows: i32) {num_warps=4, divisors=(16, 16, 1)} {
  %loaded = ring {slots=3, writers=32} : ring
  %squared = ring {slots=2, writers=64} : ring
  %first = allocate %loaded : shared i32[256] #flat
  %second = allocate %squared : shared i32[256] #flat
  %zero = constant {value=0} : i32
  %one = constant {value=1} : i32
  %width = constant {value=256} : i32
  %program = program_id {axis=0} : i32
  roles {warps=(2, 1, 4), elected=(False, False, False), registers=()} do() {
    for %zero, %rows, %one do(%i: i32, %done: i32) {
      %from = consumer_wait %loaded : i32
      %source = slot %first, %from : shared i32[256] #flat
      %row = shared_load %source : i32[256]
      consumer_release %loaded, %from
      %square = mul %row, %row : i32[256]
      %to = producer_acquire %squared {bytes=0} : i32
      %target = slot %second, %to : shared i32[256] #flat
      shared_store %target, %square
      producer_commit %squared, %to
      yield
    }
    yield
  } do() {
    %columns = arange {start=0} : i32[256]
    %all = constant {value=1} : i1[256]
    for %zero, %rows, %one do(%i: i32, %done: i32) {
      %number = add %i, %program : i32
      %skip = mul %number, %width : i32
      %start = offset %x, %skip : *i32
      %starts = broadcast %start : *i32[256]
      %at = offset %starts, %columns : *i32[256]
      %to = producer_acquire %loaded {bytes=0} : i32
      %target = slot %first, %to : shared i32[256] #flat
      cp_async %at, %all, %target {axis=0, run=256, vector=4}
      producer_commit %loaded, %to
      yield
    }
    yield
  } do() {
    %none = constant {value=0} : i32[256]
    %total = for %zero, %rows, %one, %none : i32[256] do(%i: i32, %done: i32, %sum: i32[256]) {
      %from = consumer_wait %squared : i32
      %source = slot %second, %from : shared i32[256] #flat
      %row = shared_load %source : i32[256]
      consumer_release %squared, %from
      %next = add %sum, %row : i32[256]
      yield %next
    }
    %columns = arange {start=0} : i32[256]
    %all = constant {value=1} : i1[256]
    %skip = mul %program, %width : i32
    %start = offset %out, %skip : *i32
    %starts = broadcast %start : *i32[256]
    %at = offset %starts, %columns : *i32[256]
    store %at, %all, %total
    yield
  }
  yield
}
#flat = <offsets [4, 8, 16, 32, 64, 128, 256, 512]>
"""

# Each block of a cluster of two holds alternate quarters of one block of 512 elements.
SPREAD = """minitri-ir 2
progress {stage='laid-out'}
launch {cluster=2}
kernel doubled(%x: *i32, %out: *i32) {num_warps=4} {
  %i = arange {start=0} : i32[512] #pair
  %all = constant {value=1} : i1[512] #pair
  %xs = broadcast %x : *i32[512] #pair
  %from = offset %xs, %i : *i32[512] #pair
  %loaded = load %from, %all, %i : i32[512] #pair
  %sum = add %loaded, %i : i32[512] #pair
  %outs = broadcast %out : *i32[512] #pair
  %to = offset %outs, %i : *i32[512] #pair
  store %to, %all, %sum
  yield
}
#pair = <registers [256] lanes [1, 2, 4, 8, 16] warps [32, 64] blocks [128]>
"""


def compiled(tmp_path, text):
    (tmp_path / "kernel.ir").write_text(text)
    return minitri.compile(str(tmp_path / "kernel.ir"))


@pytest.mark.parametrize("rows", [0, 1, 9])
def test_three_roles_pass_rows_along(rows, tmp_path):
    programs = 3 if backend.uses_simulator() else 4000
    x = np.random.default_rng(0).integers(-9, 9, (rows + programs, 256), np.int32)
    out = np.full((programs, 256), -1, np.int32)
    compiled(tmp_path, THREE_ROLES)[(programs,)](x, out, rows)
    np.testing.assert_array_equal(out, [np.square(x[first : first + rows]).sum(0) for first in range(programs)])


def test_a_block_can_be_spread_over_a_cluster(tmp_path):
    x = np.random.default_rng(0).integers(-9, 9, 512, np.int32)
    out = np.zeros(512, np.int32)
    compiled(tmp_path, SPREAD)[(2,)](x, out)
    np.testing.assert_array_equal(out, x + np.arange(512))
