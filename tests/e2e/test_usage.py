"""What operators bill from, and each tenant's metrics. Sandboxes' usage is tested with guests."""

import contextlib
import csv
import datetime
import io
import json
import sqlite3
import time
import urllib.request

import pytest
from conftest import wait_for
from prometheus_client.parser import text_string_to_metric_families

GIB = 1 << 30
SPIN = "let n = 0; for (let i = 0; i < 5e5; i++) n += i % 7; "


def at(text):
    return int(datetime.datetime.fromisoformat(text + "+00:00").timestamp() * 1000)


def execute(cordon, sql, *values):
    with (
        contextlib.closing(sqlite3.connect(cordon.folder / "home/cordon.db", timeout=10)) as store,
        store,
    ):
        store.execute(sql, values)


def report(cordon, *flags):
    done = cordon("usage", "--json", *flags)
    assert done.returncode == 0, done
    return json.loads(done.stdout)["usage"]


def test_runs_are_counted_once_through_pauses_repeats_and_crashes(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve()
    paused = server.run("return await pay(1)")
    for _ in range(2):
        server.ok("POST", "/v1/runs", {"source": "return 1"}, headers={"Idempotency-Key": "a"})
    server.run("throw 1")
    server.run("return 1", tenant="other")
    before = server.usage()
    server.kill()
    server.start()
    assert server.usage() == before and before["runs"] == 3

    server.decide(paused["approvals"][0])
    server.finish(paused)
    after = server.usage()
    assert after["runs"] == 3 and after["activeCpuMs"] > before["activeCpuMs"]
    assert server.get("/v1/usage?from=2020&to=2100")["usage"] == [after]
    assert [line["runs"] for line in report(sanitized, "--from", "2020")] == [3, 1]


def test_a_run_is_charged_for_work_and_memory_but_no_cpu_for_waiting(serve):
    server = serve()
    limits = {"memoryLimitBytes": GIB, "cpuTimeMs": 300}
    assert server.run("for (;;);", "spins", limits=limits)["status"] == "failed"
    waited = server.run("await new Promise(done => setTimeout(done, 600))", "waits", limits=limits)
    assert server.usage("spins")["activeCpuMs"] >= 300
    assert 0 < server.usage("waits")["activeCpuMs"] < 300

    charged_ms = server.usage("waits")["memoryGibHours"] * 3600_000
    assert 599 <= charged_ms <= waited["updatedAtMs"] - waited["createdAtMs"] + 1


def test_a_run_under_way_is_charged_up_to_the_servers_stop(sanitized, serve):
    sanitized.tool("begin")
    server = serve("--grace", "1s")
    limits = {"memoryLimitBytes": GIB, "timeoutMs": 300000}
    server.run("await begin(); for (;;);", wait=False, limits=limits)
    wait_for(sanitized.effects)
    server.stop()
    (line,) = report(sanitized, "--from", "2020")
    assert line["memoryGibHours"] * 3600_000 >= 1000 and line["activeCpuMs"] > 50
    server.start()
    server.cli("tenant", "suspend", "acme")


@pytest.mark.parametrize("ending", ["return 1", "throw 1", "await pay(1)"])
def test_cpu_time_counts_however_a_run_ends(sanitized, serve, ending):
    sanitized.tool("pay", approval=True)
    server = serve()
    before_ms = 0
    for _ in range(5):
        server.run(SPIN + ending)
        after_ms = server.usage()["activeCpuMs"]
        assert after_ms - before_ms > 3
        before_ms = after_ms


def add_session(cordon, name, start, stop, cpu_ms, egress=0):
    execute(
        cordon,
        "INSERT INTO sessions (id, tenant, sandbox, sandbox_name, vcpus, memory_bytes, timeout_ms,"
        " created_ms, started_ms, stopped_ms, cpu_ms, ingress_bytes, egress_bytes, has_lost_writes)"
        " VALUES (?1, 'acme', 'sbx', 'a', 1, ?2, 1, ?3, ?3, ?4, ?5, 0, ?6, 0)",
        *(name, 2 * GIB, at(start), at(stop), cpu_ms, egress),
    )


def test_a_session_is_shared_out_among_its_hours_and_months(sanitized):
    sanitized("tenant", "set", "acme")
    add_session(sanitized, "ses_1", "2024-01-31T23:30", "2024-02-01T01:00", 9000, egress=1000)
    # Its supervisor was killed, so nobody knows how long it ran.
    add_session(sanitized, "ses_2", "2024-02-10T00:00", "2024-02-11T00:00", 0)

    def columns(*flags):
        names = ("from", "sessions", "activeCpuMs", "memoryGibHours", "egressBytes")
        return [tuple(line[name] for name in names) for line in report(sanitized, *flags)]

    months = [("2024-01-01T00:00:00Z", 1, 3000, 1, 333), ("2024-02-01T00:00:00Z", 1, 6000, 2, 667)]
    for _ in range(2):
        assert columns("--from", "2024-01", "--to", "2024-03", "--by", "month") == months
    assert columns("--from", "2024-02-01T00", "--to", "2024-02-01T02", "--by", "hour") == [
        ("2024-02-01T00:00:00Z", 0, 6000, 2, 667),
        ("2024-02-01T01:00:00Z", 0, 0, 0, 0),
    ]
    assert len(columns("--from", "2024-02", "--to", "2024-03", "--by", "day")) == 29


def test_snapshots_are_charged_for_the_time_that_they_existed(sanitized):
    sanitized("tenant", "set", "acme")
    for when, size in (("01T12:00", 4 * GIB), ("02T06:00", GIB), ("03T00:30", -5 * GIB)):
        sql = "INSERT INTO storage_changes VALUES ('acme', ?, ?)"
        execute(sanitized, sql, at(f"2024-01-{when}"), size)
    days = report(sanitized, "--from", "2024-01-01", "--to", "2024-01-05", "--by", "day")
    assert [day["snapshotGibHours"] for day in days] == [48, 114, 2.5, 0]
    (part,) = report(sanitized, "--from", "2024-01-02T05", "--to", "2024-01-02T07")
    assert part["snapshotGibHours"] == 9

    execute(
        sanitized, "INSERT INTO storage_changes VALUES ('acme', ?, ?)", at("2024-06-01T00:00"), GIB
    )
    (future,) = report(sanitized, "--from", "2099", "--to", "2100")
    assert future["snapshotGibHours"] == 0


def test_csv_has_what_json_has(serve):
    server = serve()
    server.run(SPIN)
    query = "/v1/usage?from=2020&to=2100"
    (line,) = server.get(query)["usage"]
    response = server.request("GET", query + "&format=csv")
    assert response.headers["content-type"].startswith("text/csv")
    (row,) = csv.DictReader(io.StringIO(response.text))
    assert {name: type(line[name])(text) for name, text in row.items()} == line
    printed = server.cli("usage", "--csv", "--from", "2020", "--to", "2100")
    assert printed.split() == response.text.split()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--from", "2027-02-30"), "from must be a month, a day or an hour"),
        (("--from", "31/01/2027"), "from must be"),
        (("--to", "2027-01-01T00:30:00Z"), "to must be a month"),
        (("--from", "2024-02", "--to", "2024-02"), "to must be later"),
        (("--from", "2020", "--by", "hour"), "at most 1000 periods"),
        (("--by", "week"), "--by is hour, day or month"),
        (("--csv", "--json"), "not both"),
    ],
)
def test_a_wrong_period_is_named(sanitized, flags, words):
    assert words in sanitized.refusal("usage", *flags)


def test_a_mistyped_query_does_not_give_another_period(serve):
    assert "only these: from to" in serve().refusal("GET", "/v1/usage?form=2020")


def test_only_the_operators_port_names_tenants(sanitized, serve):
    sanitized.tool("pay", approval=True)
    server = serve("--metrics-listen", "127.0.0.1:0")
    server.cli("tenant", "set", "other", "--rate", "1", "--runs", "5")
    create = ("key", "create", "--tenant", "acme", "--role", "agent", "--expires-in")
    server.cli(*create, "3d")
    server.cli("key", "rotate", server.cli(*create, "9d"))
    server.run("await pay(1)")
    server.run("return 1")
    while server.request("GET", "/v1/tenant", tenant="other").status != 429:
        pass

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.listening["metricsListen"] + "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        values = {
            (it.name.removeprefix("cordon_"), *it.labels.values()): it.value
            for family in families
            for it in family.samples
        }
    assert (values["tenant_runs_total", "acme"], values["tenant_runs_total", "other"]) == (2, 0)
    assert values["tenant_approvals_pending", "acme"] == values["approvals_pending",] == 1
    assert values["tenant_approvals_pending", "other"] == 0
    assert values["tenant_requests_total", "acme", "2xx"] == 2
    assert values["tenant_runs_quota", "other"] == 5
    assert 0 < values["tenant_audit_bytes", "acme"] < values["tenant_audit_quota_bytes", "acme"]
    assert round((values["tenant_key_expiry_seconds", "acme"] - time.time()) / 86400) == 3
    assert values["tenant_key_expiry_seconds", "other"] == 0
    assert values["tenant_cpu_seconds_total", "acme"] > 0
    assert "acme" not in server.request("GET", "/metrics", key=False).text
