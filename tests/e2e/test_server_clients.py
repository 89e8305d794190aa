"""The packages' clients."""

import datetime
import subprocess
import sys

import pytest
from conftest import BUILDS, ROOT

pytestmark = pytest.mark.slow

NODE = """
import assert from "node:assert/strict";
import { Client, ServerError, vercelOptions } from "./sdk/node/dist/index.js";

const agent = new Client();
const person = new Client({ key: process.env.APPROVER });
const all = async (items) => {
  const list = [];
  for await (const it of items) list.push(it);
  return list;
};
const input = { when: new Date(5), big: 2n ** 70n + 1n, double: 2 ** 60, $cordon: 1 };
assert.deepEqual((await agent.run({ source: "return input", input })).value, input);
const endless = await agent.run({ source: "for (;;);", limits: { timeoutMs: 20 } });
assert.equal(endless.error.code, "RUN_TIMEOUT");

const source = "return await Promise.allSettled([pay(1n), pay(2), ask()])";
const paused = await agent.run({ source });
const waiting = await all(person.listApprovals({ runId: paused.id }));
const [first, second, question] = waiting;
assert.deepEqual([first.arguments, waiting], [[1n], paused.approvals]);
await assert.rejects(agent.approve(first.id), (e) => e instanceof ServerError && e.status === 403);
const ended = agent.waitForRun(paused.id);
await person.approve(first.id, { note: "fine" });
await person.deny(second.id);
await person.approve(question.id, { value: new Set([3]) });
assert.deepEqual((await ended).value.map((it) => it.value), [1n, undefined, new Set([3])]);
assert.equal((await agent.getApproval(first.id)).note, "fine");
assert.equal((await all(agent.followRun(paused.id, { after: 1 })))[0].number, 2);

let cuts = 1;
const flaky = new Client({
  async fetch(...given) {
    const whole = await fetch(...given);
    if (!cuts--) return whole;
    const pieces = [Buffer.from(`${(await whole.text()).split("\\n")[0]}\\n{"cut`)];
    const pull = (to) => (pieces[0] ? to.enqueue(pieces.pop()) : to.error(new TypeError()));
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }));
  },
});
assert.deepEqual(await all(flaky.followRun(paused.id)), await all(agent.followRun(paused.id)));
assert.equal(cuts, -1);

const doomed = await agent.run({ source: "await pay(1)", wait: false });
assert.equal((await agent.cancelRun(doomed.id)).status, "failed");
for (let i = 0; i < 120; i++) await agent.run({ source: "", idempotencyKey: `${i % 100}` });
assert.equal((await all(agent.listRuns({ status: "completed" }))).length, 102);
await assert.rejects(agent.getRun("../keys"), { code: "not_found" });
assert.equal((await vercelOptions().fetch("https://api.vercel.com/healthz")).status, 200);
await assert.rejects(vercelOptions().fetch(`${process.env.CORDON_URL}/healthz`), /only for/);
"""


@pytest.fixture
def server(sanitized, serve):
    sanitized.tool("pay", approval=True)
    sanitized.tool("ask", 'echo "$CORDON_RESOLUTION"; [ "$CORDON_RESOLUTION" ] || exit 75')
    return serve()


def test_node(server):
    env = {"CORDON_URL": server.url, "CORDON_KEY": server.key(), "APPROVER": server.key("approver")}
    words = [ROOT / ".deps/node/bin/node", "--input-type=module", "-e", NODE]
    subprocess.run(words, cwd=ROOT, env=env, check=True, timeout=120)


def test_python(server, monkeypatch):
    subprocess.run([ROOT / "scripts/stage.sh", "build"], check=True)
    monkeypatch.setattr(sys, "path", [str(BUILDS["release"] / "stage/python"), *sys.path])
    monkeypatch.setenv("no_proxy", "*")
    from cordon import Limits
    from cordon.client import Client, ServerError

    agent, person = Client(server.url, server.key()), Client(server.url, server.key("approver"))
    given = {"when": datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc), "bytes": b"a"}
    assert agent.run("return input", input=given)["value"] == given
    numbers = [2**70 + 1, 2.0**60, {7: "a"}]
    assert repr(agent.run("return input", input=numbers)["value"]) == repr(numbers)
    assert agent.run("for (;;);", limits=Limits(timeout_ms=20))["error"]["code"] == "RUN_TIMEOUT"

    paused = agent.run("return await Promise.allSettled([pay(new Set([1])), pay(2), ask()])")
    first, second, question = person.list_approvals(run_id=paused["id"])
    assert first["arguments"] == [{1}] and first == paused["approvals"][0]
    with pytest.raises(ServerError) as refusal:
        agent.approve(first["id"])
    assert (refusal.value.status, refusal.value.code) == (403, "forbidden")
    person.approve(first["id"], note="fine")
    person.deny(second["id"])
    person.approve(question["id"], value=None)
    assert [it.get("value", "none") for it in agent.wait_for_run(paused["id"])["value"]] == [
        {1},
        "none",
        None,
    ]
    assert agent.get_approval(first["id"])["note"] == "fine"

    doomed = agent.run("await pay(1)")
    events = agent.follow_run(doomed["id"], after=1)
    assert next(events)["type"] == "paused"
    server.kill()
    server.start()
    assert agent.cancel_run(doomed["id"])["status"] == "failed"
    assert [event["type"] for event in events] == ["failed"]
    assert len({agent.run("", idempotency_key="once")["id"] for _ in range(2)}) == 1
    assert len(list(agent.list_runs(status="completed"))) == 4
