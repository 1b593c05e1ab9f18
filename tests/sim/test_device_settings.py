"""The settings reach the simulator."""

import attrs
import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri import settings
from minitri.driver.simulated import chosen_checks
from minitri.sim import Checks, SimulationError

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Checks()),
        ("all", Checks.all()),
        ("usual,block_races", Checks(block_races=True)),
        ("all,-grid_races", attrs.evolve(Checks.all(), grid_races=False)),
        ("bounds", attrs.evolve(Checks.none(), bounds=True)),
    ],
)
def test_the_choice_of_checks(text, expected):
    with settings.override(sim_checks=text):
        assert chosen_checks() == expected


@minitri.jit
def take_tickets(count_ptr, out_ptr):
    tl.store(out_ptr + tl.program_id(0), tl.atomic_add(count_ptr, 1))


def tickets(**values):
    out = np.zeros(8, np.int32)
    with settings.override(**values):
        take_tickets[(8,)](np.zeros(1, np.int32), out)
    return out.tolist()


def test_the_seed_orders_programs():
    assert tickets(sim_seed=0) == [*range(8)] == sorted(tickets(sim_seed=5))
    assert tickets(sim_seed=5) == tickets(sim_seed=5) != tickets(sim_seed=6)


@pytest.mark.parametrize("bad", [{"sim_seed": -1}, {"sim_multiprocessors": 0}, {"sim_checks": "-all"}])
def test_bad_values_name_their_setting(bad):
    with pytest.raises(ValueError, match=f"MINITRI_{min(bad).upper()}"):
        tickets(**bad)


def test_a_harmless_race_passes_the_usual_checks():
    @minitri.jit
    def kernel(winner_ptr):
        tl.store(winner_ptr, tl.program_id(0) + 1)

    winner = np.zeros(1, np.int32)
    with settings.override(sim_checks="usual"):
        kernel[(3,)](winner)
    assert winner[0] in (1, 2, 3)
    with settings.override(sim_checks="all"), pytest.raises(SimulationError, match="race"):
        kernel[(3,)](winner)
