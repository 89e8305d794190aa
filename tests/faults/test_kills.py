"""A few random kills for each front end and kind of tool. soak.py does many."""

import pytest
from front_ends import PAIRS
from kills import checked_trial, kill_at_random

SEED = 1
KILL_COUNT = 12


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_no_kill_repeats_or_loses_an_effect(name, kind, tmp_path, figures):
    figures[name] += kill_at_random(name, kind, tmp_path, SEED, KILL_COUNT)


@pytest.mark.parametrize("target", ["process", "worker"])
@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_a_kill_during_a_slow_call(name, kind, target, tmp_path):
    with checked_trial(name, kind, tmp_path, SEED) as trial:
        trial.kill_during_a_slow_call(target)
