"""What becomes of each kind of run in a backup. tests/faults/test_restore.py has each front end."""

import contextlib
import shutil
import sqlite3
import threading

import pytest
from conftest import SECRET, wait_for

HANGS_UNTIL_TOLD = "while [ ! -e go ]; do sleep 0.02; done; echo 1"


@pytest.fixture
def shop(sanitized):
    sanitized.tool("pay", approval=True)
    sanitized.tool("mail")
    sanitized.tool("reserve", idempotent=True)
    return sanitized


def back_up(cordon):
    done = cordon("backup", "--force", "backup.tar")
    assert done.returncode == 0, done


def restore(cordon):
    shutil.rmtree(cordon.folder / "home")
    done = cordon("restore", "backup.tar")
    assert done.returncode == 0 and "has a fault" not in done.stderr, done
    return done.stderr


def asks(result):
    return [(it["kind"], it["hostFunctionName"]) for it in result.get("interruptions", [])]


def first_id(result):
    return result["interruptions"][0]["id"]


@pytest.mark.parametrize("decision", ["--approve", "--deny"])
def test_a_decision_on_the_old_question_only_brings_up_the_new_one(shop, decision):
    paused = shop.run("return await pay(1)")
    back_up(shop)
    assert shop.resume(paused, "--approve", "all")["value"] == 1
    assert "further calls are unknown outcomes: 1" in restore(shop)

    for which in ("all", first_id(paused), "all"):
        again = shop.resume(paused, decision, which)
        assert asks(again) == [("unknown-outcome", "pay")]
    assert "restored from a backup" in again["interruptions"][0]["payload"]["cause"]
    assert shop.resume(again, "--resolve", f"{first_id(again)}=7")["value"] == 7
    assert shop.calls_made() == ["pay[1]"]
    assert shop("check").returncode == 0


def test_no_token_or_id_from_the_lost_time_answers_a_new_question(shop):
    first = shop.run("await pay(1); await pay(2)")
    back_up(shop)
    second = shop.resume(first, "--approve", "all")
    shop.resume(second, "--approve", "all")

    stale = [second]
    for _ in range(2):
        restore(shop)
        asked = shop.resume(first)
        for old in stale:
            assert shop.resume(old, "--approve", "all")["interruptions"] == asked["interruptions"]
        later = shop.resume(asked, "--resolve", f"{first_id(asked)}=1")
        assert asks(later) == [("unknown-outcome", "pay")]
        for old in stale:
            shop.resume(old, "--approve", first_id(old))
            assert shop.resume(old, "--approve", "all")["interruptions"] == later["interruptions"]
        stale += [asked, later]
    assert shop.calls_made() == ["pay[1]", "pay[2]"]


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_a_call_that_was_under_way_and_those_after_it(shop, is_idempotent):
    shop.tool("slow", HANGS_UNTIL_TOLD, idempotent=is_idempotent)
    process = shop.start("run", "-e", "await slow(); await reserve(Date.now()); await mail(1)")
    wait_for(shop.effects)
    back_up(shop)
    shop.write("go", "")
    assert process.communicate(timeout=120) and process.returncode == 0
    restore(shop)

    (token,) = (word for word in shop("runs").stdout.split() if word.startswith("cdh1_"))
    result = shop.json("resume", token)
    # The idempotent call that comes later has other arguments now, and so another key.
    for name in ["slow", "reserve", "mail"][is_idempotent:]:
        assert asks(result) == [("unknown-outcome", name)]
        result = shop.resume(result, "--resolve", f"{first_id(result)}=1")
    assert result["status"] == "completed"
    assert len(shop.effects()) == 3 + is_idempotent
    assert len({key for _, _, key in shop.effects()}) == 3


def test_a_failure_of_the_idempotent_try_does_not_pass_for_no_effect(shop):
    shop.tool("slow", f"[ ! -e refuse ] || exit 1; {HANGS_UNTIL_TOLD}", idempotent=True)
    process = shop.start("run", "-e", "try { await slow() } catch { return 'no effect' }")
    wait_for(shop.effects)
    back_up(shop)
    shop.write("go", "")
    process.communicate(timeout=120)
    restore(shop)
    shop.write("refuse", "")
    (token,) = (word for word in shop("runs").stdout.split() if word.startswith("cdh1_"))
    assert asks(shop.json("resume", token)) == [("unknown-outcome", "slow")]


def test_a_second_restore_asks_again_what_the_first_has_asked(shop):
    paused = shop.run("return await pay(1)")
    back_up(shop)
    restore(shop)
    cleared = shop.resume(shop.resume(paused), "--approve", "all")
    assert asks(cleared) == [("approval", "pay")]
    back_up(shop)
    shop.resume(cleared, "--approve", "all")
    restore(shop)
    assert asks(shop.resume(cleared, "--approve", "all")) == [("unknown-outcome", "pay")]
    assert shop.calls_made() == ["pay[1]"]


def test_a_run_that_had_ended_only_repeats_its_outcome(shop):
    paused = shop.run("return await pay(1)")
    shop.resume(paused, "--approve", "all")
    back_up(shop)
    restore(shop)
    again = shop.resume(paused, "--approve", "all")
    assert (again["value"], again["repeated"], shop.calls_made()) == (1, True, ["pay[1]"])


def test_a_run_that_began_after_the_backup_is_unknown(shop):
    shop.run("await mail(0)")
    back_up(shop)
    paused = shop.run("await pay(1)")
    restore(shop)
    assert "no longer in the store" in shop.resume(paused, "--approve", "all")["error"]["message"]


def test_self_contained_tokens(shop):
    shop.run("await mail(0)")
    shop.env["CORDON_SECRET"] = SECRET
    source = "await pay({0}); await pay(-{0})"
    unused, used = (
        shop.run(source.format(1), "--no-store"),
        shop.run(source.format(2), "--no-store"),
    )
    assert unused["continuation"].startswith("cdt1_")
    used = shop.resume(used, "--approve", "all")
    back_up(shop)
    later = shop.run(source.format(3), "--no-store")
    for paused in (unused, used, later):
        shop.resume(paused, "--approve", "all")
    made = shop.calls_made()
    restore(shop)

    for paused in (unused, used, later) * 2:
        assert asks(shop.resume(paused, "--approve", "all")) == [("unknown-outcome", "pay")]
    assert shop.calls_made() == made

    new = shop.run("return await pay(4)", "--no-store")
    assert shop.resume(new, "--approve", "all")["value"] == 4


def test_a_self_contained_token_that_knows_more_than_the_backup(shop):
    shop.env["CORDON_SECRET"] = SECRET
    paused = shop.run("await pay(1); await pay(2); await pay(3)", "--no-store")
    paused = shop.resume(paused, "--approve", "all")
    back_up(shop)
    paused = shop.resume(paused, "--approve", "all")
    shop.resume(paused, "--approve", "all")
    restore(shop)

    (asked,) = shop.resume(paused, "--approve", "all")["interruptions"]
    assert (asked["kind"], asked["arguments"]) == ("unknown-outcome", [3])
    assert shop.calls_made() == ["pay[1]", "pay[2]", "pay[3]"]


def next_stop(server, run):
    """The run, once it has paused or ended."""

    def stopped():
        now = server.get(f"/v1/runs/{run['id']}")
        return now["status"] not in ("queued", "running") and now

    return wait_for(stopped)


def served_asks(run):
    return [(it["reason"], it["hostFunctionName"]) for it in run["approvals"]]


def test_a_servers_run_that_had_no_ledger_yet(shop, serve):
    server = serve()
    source = "await new Promise(go => setTimeout(go, input)); await reserve(1); return mail(1)"
    run = server.ok(
        "POST",
        "/v1/runs",
        {"source": source, "input": 250000, "wait": False, "limits": {"timeoutMs": 300000}},
    )
    back_up(shop)
    server.ok("POST", f"/v1/runs/{run['id']}/cancel")
    server.stop()
    restore(shop)
    with contextlib.closing(sqlite3.connect(shop.folder / "home/cordon.db")) as store, store:
        assert store.execute("SELECT state, ledger FROM runs").fetchall() == [("queued", None)]
        store.execute("UPDATE run_bodies SET request = replace(request, '250000', '0')")
    server.start()

    # Even the idempotent one: a run that begins again has new keys.
    for name in ("reserve", "mail"):
        run = next_stop(server, run)
        assert (served_asks(run), shop.effects()) == ([("unknown-outcome", name)], [])
        server.decide(run["approvals"][0], value=5)
    assert server.finish(run)["value"] == 5


def test_a_servers_run_that_was_approved_and_still_queued(shop, serve):
    server = serve()
    run = server.run("return await pay(1)")
    server.key("admin")
    server.stop()
    server.cli("approvals", "approve", run["approvals"][0]["id"])
    back_up(shop)
    server.start()
    assert server.finish(run)["value"] == 1
    server.stop()
    said = restore(shop)
    assert "Revoke again" in said and "Idempotency-Key" in said and "key ls): 2" in said
    server.start()
    assert served_asks(next_stop(server, run)) == [("unknown-outcome", "pay")]
    assert shop.calls_made() == ["pay[1]"]
    assert "backup.restore" in server.request("GET", "/v1/audit", role="admin").text


@pytest.mark.slow
def test_a_backup_and_checks_under_load(shop, serve):
    server, is_over, statuses = serve(), threading.Event(), []
    shop_calls = "for (let step = 0; step < 6; step++) await mail(`${input}-${step}`)"
    server.key()

    def work(worker):
        while not is_over.is_set():
            statuses.append(server.run(shop_calls, input=f"{worker}-{len(statuses)}")["status"])

    def back_up_with_runs_under_way():
        assert shop("check").returncode == 0
        back_up(shop)
        elsewhere = shop.folder / "elsewhere"
        shutil.rmtree(elsewhere, ignore_errors=True)
        done = shop("restore", "backup.tar", env={"CORDON_HOME": str(elsewhere)})
        assert done.returncode == 0 and "has a fault" not in done.stderr, done
        return "unfinished runs" in done.stderr and len(statuses) > 8

    workers = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for worker in workers:
        worker.start()
    try:
        while not back_up_with_runs_under_way():
            assert all(worker.is_alive() for worker in workers)
    finally:
        is_over.set()
        for worker in workers:
            worker.join()
    assert set(statuses) == {"completed"}

    made = shop.calls_made()
    server.stop()
    restore(shop)
    server.start()
    for run in server.get("/v1/runs?limit=100")["runs"]:
        run = next_stop(server, run)
        assert run["status"] == "completed" or served_asks(run) == [("unknown-outcome", "mail")]
    assert shop.calls_made() == made and len(set(made)) == len(made)
    assert shop("check").returncode == 0
