"""A few random kills for each front end and kind of tool. soak.py does many."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2e.conftest import kill_workers, wait_for
from front_ends import PAIRS, Mcp
from kills import checked_trial, kill_at_random

SEED = 1
KILL_COUNT = 8


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_no_kill_repeats_or_loses_an_effect(name, kind, tmp_path, figures):
    figures[name] += kill_at_random(name, kind, tmp_path, SEED, KILL_COUNT)


@pytest.mark.parametrize("target", ["process", "worker"])
@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_a_kill_during_a_slow_call(name, kind, target, tmp_path):
    with checked_trial(name, kind, tmp_path, SEED) as trial:
        # On a busy machine, the call may be over before the kill comes.
        while not trial.figures["mid-call"]:
            assert trial.figures["runs"] < 10, "no kill came during a call"
            trial.kill_during_a_slow_call(target)


def test_cordon_mcp_gives_up_on_a_run_whose_worker_keeps_dying(tmp_path):
    with ThreadPoolExecutor() as pool, Mcp(tmp_path) as mcp:
        mcp.cordon.tool("t.look", "until rm go; do sleep 0.01; done")
        mcp.prepare()
        result = pool.submit(mcp.client.run, "for (;;) await t.look()")
        for count in (1, 2, 3):
            wait_for(lambda count=count: len(mcp.cordon.effects()) == count)
            kill_workers(mcp.process.pid)
            mcp.cordon.write("go", "")
        assert result.result()["error"]["code"] == "RUN_WORKER_CRASHED"
        assert len(mcp.cordon.effects()) == 3
