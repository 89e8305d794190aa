"""A run completes only when the work that its script began is done."""

import pytest
from conftest import tag

SLEEP = "const sleep = (ms, value) => new Promise((go) => setTimeout(go, ms, value));\n"
HOUR = 3600 * 1000


@pytest.fixture
def shop(sanitized):
    sanitized.tool("t.get", idempotent=True)
    sanitized.tool("t.refund")
    sanitized.tool("t.pay", approval=True)
    sanitized.tool("t.now", sync=True)
    sanitized.tool("t.fail", "exit 1")
    sanitized.tool("t.hang", "sleep 600", idempotent=True)
    return sanitized


def statuses(result):
    return [f"{call['hostFunctionName']} {call['status']}" for call in result["calls"]]


@pytest.mark.parametrize(
    "work",
    [
        "[1, 2].forEach(async (id) => { await t.get(0); await t.refund(id) })",
        "async function main() { await t.refund(1); await t.refund(2) } main()",
        "(async () => { await t.refund(1); await sleep(5); await t.refund(2) })()",
        "t.refund(1).then(() => t.refund(2))",
        "setTimeout(() => t.refund(1), 5); setTimeout(() => { t.refund(2) })",
        "setTimeout(() => setTimeout(async () => { await t.refund(1); await t.refund(2) }))",
        "Promise.all([t.fail(), t.refund(1).then(() => t.refund(2))]).catch(() => {})",
        "(async () => { const a = t.refund(1); await sleep(1); await a; await t.refund(2) })()",
        "const queue = [1, 2]; setInterval(() => { queue.length && t.refund(queue.shift()) }, 5)",
        """const queue = []; (async function next() {
             if (queue.length) await t.refund(queue.pop());
             setTimeout(next, 5)
           })(); await sleep(20); queue.push(1, 2)""",
        """const running = new Set();
           for (const id of [0, 1, 2]) {
             const work = (async () => id && t.refund(await t.get(id)))(); running.add(work);
             if (running.size > 2) await Promise.race(running)
           }""",
        """const running = [];
           for (const id of [0, 1, 2]) {
             running.push((async () => id && t.refund(await t.get(id)))());
             await Promise.race(running)
           }""",
        "let n = 0, id = setInterval(() => { t.refund(++n); n < 2 || clearInterval(id) })",
        "let n = 0, id = setInterval(() => { t.refund(++n); n < 2 || clearTimeout(id) })",
        """const job = { n: 0, stop() { clearTimeout(this.timer) } };
           job.timer = setInterval(() => { t.refund(++job.n); job.n < 2 || job.stop() })""",
        """let n = 0, timer = setInterval(() => check(), 1)
           function check() { if (++n === 300) finish() }
           const finish = async () => { stop(); await t.refund(1); await t.refund(2) }
           const stop = () => clearInterval(timer)""",
        """const timer = setInterval(async () => {
             if (t.now(1)) { clearInterval(timer); await t.refund(1); await t.refund(2) }
           }, 5)""",
        """(async () => {
             const work = t.refund(1).then(() => t.refund(2));
             await Promise.race([work, 0]); await sleep(5); await work
           })()""",
        "await new Promise((go) => setTimeout(() => { go(); t.refund(1); t.refund(2) }))",
        "new Promise((go) => setTimeout(() => { go(); t.refund(1); t.refund(2) }))",
        "const a = t.refund(1); a.then(() => t.refund(2)); await Promise.race([a, 0])",
        """await new Promise((go, no) => {
             setTimeout(() => t.refund(1).catch(no)); setTimeout(() => t.refund(2).catch(no), 1000)
             go()
           })""",
        """await new Promise((go, no) => {
             setTimeout(() => t.refund(1).then(() => t.refund(2), no), 300); sleep(1).then(go)
           })""",
        """let n = 0; (function next() {
             if (n === 2) return; t.refund(++n).then(); setTimeout(next, 1)
           })()""",
        """let n = 0; (async function next() {
             await t.refund(++n)
             if (n < 2)
               setTimeout(next, 1)
           })()""",
    ],
)
def test_work_that_is_not_awaited_is_done(shop, work):
    assert shop.value(f"{SLEEP}{work};\nreturn 'done'") == "done"
    assert [call for call in shop.calls_made() if "refund" in call] == [
        "t.refund[1]",
        "t.refund[2]",
    ]


def test_the_value_has_what_the_calls_add_and_not_what_a_guard_does(shop):
    source = f"""const out = [];
        [1, 2].forEach(async (id) => out.push(await t.get(id)));
        setTimeout(() => out.push('timed out'), {HOUR});
        return out"""
    assert sorted(shop.value(source)) == [1, 2]


@pytest.mark.parametrize("call", ["t.clock", "t.sync_clock"])
def test_the_delay_of_a_call_is_kept(shop, call):
    shop.tool("t.clock", "date +%s%3N")
    shop.tool("t.sync_clock", "date +%s%3N", sync=True)
    source = f"""{SLEEP}const times = [await t.clock()];
        (async () => {{ await sleep(150); await sleep(150); times.push(await {call}()) }})();
        return times"""
    first, second = shop.value(source)
    assert second - first >= 300


def test_a_call_that_is_due_after_the_time_limit_fails_the_run(shop):
    result = shop.run(f"setTimeout(() => t.refund(1), {HOUR}); return 1", "--timeout", "500ms")
    assert result["error"]["code"] == "RUN_TIMEOUT"
    assert shop.effects() == []


def test_a_run_pauses_after_its_body_has_returned(shop):
    source = f"""{SLEEP}(async () => {{
          await t.pay(1); await sleep(5); await t.pay(2); await t.refund(3)
        }})();
        setTimeout(() => {{ throw new Error('timed out') }}, {HOUR});
        return 'done'"""
    first = shop.run(source)
    second = shop.resume(first, "--approve", "all")
    assert [first["status"], second["status"]] == ["interrupted"] * 2
    assert shop.resume(second, "--approve", "all")["value"] == "done"
    assert shop.calls_made() == ["t.pay[1]", "t.pay[2]", "t.refund[3]"]


@pytest.mark.parametrize(
    ("leftover", "printed"),
    [
        (f"await Promise.race([t.get(0), new Promise((_, no) => setTimeout(no, {HOUR}))])", []),
        (f"await Promise.race([0, sleep({HOUR}).then(() => {{ throw new Error('x') }})])", []),
        (f"const c = new AbortController(); setTimeout(() => c.abort(), {HOUR})", []),
        (f"AbortSignal.timeout({HOUR})", []),
        (f"setTimeout(() => console.log('slow'), {HOUR})", ["slow"]),
        (f"setTimeout(() => {{ throw new Error('slow') }}, {HOUR})", ["ignored: Error: slow"]),
        (f"new Promise((_, no) => setTimeout(no, {HOUR}, 'slow'))", ["ignored: slow"]),
        ("new Promise((_, no) => setTimeout(() => no(new RangeError()), 5000))", ["ignored"]),
        (f"setTimeout(() => process.exit(1), {HOUR})", ["ignored: ReferenceError"]),
        (f"setTimeout(() => t.refund(1), {HOUR}); await t.get(0)", ["did not get to call"]),
        (f"setTimeout(() => {{ t.now(); throw 1 }}, {HOUR}); await t.get(0)", ["did not get to"]),
        (
            "await new Promise((go, no) => {"
            "  setTimeout(() => { t.refund(1); no() }, 20000); t.get(0).then(go) })",
            ["did not get to call t.refund"],
        ),
        (
            "const end = (why) => { throw new Error(why) }; setTimeout(() => end('slow'), 5000)",
            ["ignored: Error: slow"],
        ),
        (
            "const tell = async () => { await t.refund(1) };"
            "setTimeout(() => { tell(); throw new Error('slow') }, 20000); await t.get(0)",
            ["did not get to call t.refund"],
        ),
        ("(async function beat() { await t.get(0); setTimeout(beat, 1) })()", ["for ever"]),
        (
            "const beat = async () => { try { await t.get(0) } finally {"
            "  setTimeout(() => beat(), 1) } }; beat()",
            ["for ever"],
        ),
        (
            "(function beat() { console.log('beat'); if (true) setTimeout(beat, 5000) })()",
            ["beat"] * 11 + ["10 in a row"],
        ),
        (f"setInterval(() => console.log('tick'), {HOUR})", []),
        (f"setInterval(() => {{ throw new Error('tick') }}, {HOUR})", []),
        (f"setInterval(() => t.now(), {HOUR})", ["did not get to call t.now"]),
        (f"(function tick() {{ setTimeout(tick, {HOUR}) }})()", ["A timer was dropped"]),
        (
            f"const spin = async () => {{ for (;;) console.log(await sleep({HOUR})) }};"
            "await Promise.race([0, spin()])",
            [],
        ),
    ],
)
def test_a_leftover_timer_neither_delays_nor_fails_the_run(shop, leftover, printed):
    result = shop.run(f"{SLEEP}{leftover}; return 1")
    assert result.get("value") == 1, result
    assert len(result["logs"]) == len(printed), result["logs"]
    assert all(text in log["text"] for text, log in zip(printed, result["logs"], strict=True))


@pytest.mark.parametrize(
    "heartbeat",
    [
        "() => t.refund(0)",
        "() => { t.refund(0) }",
        "async () => { await sleep(1); await t.refund(0) }",
        "() => ++beats % 5 || t.refund(0)",
        "() => { clearTimeout(beats); t.refund(0) }",
    ],
)
def test_the_next_call_of_a_leftover_interval_is_reported(shop, heartbeat):
    source = f"""{SLEEP}let beats = 0;
        const timer = setInterval({heartbeat}, {HOUR});
        if (!input) return 1;
        clearInterval(timer)"""
    result = shop.run(source)
    assert (result["value"], statuses(result)) == (1, ["t.refund cancelled"])
    assert "did not get to call t.refund" in result["logs"][0]["text"]
    assert shop.effects() == []


def test_a_heartbeat_goes_on_only_beside_other_work(shop):
    shop.tool("t.await_beats", "until [ $(grep -c t.get effects.log) -ge 3 ]; do sleep 0.01; done")
    source = """setInterval(async () => { await t.get(1); await t.get(2) }, 100);
        t.await_beats().then(() => t.refund(1));
        return 1"""
    assert shop.value(source) == 1
    assert "t.refund[1]" in shop.calls_made()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Promise.resolve().then(() => { throw new Error('differ') }); await t.get(1)", "differ"),
        ("const kept = Promise.reject(new Error('differ')); globalThis.kept = kept", "differ"),
        ("[1].forEach(async () => { await t.fail() })", "Host function failed."),
        ("setTimeout(() => t.fail())", "Host function failed."),
        ("(async () => { await sleep(1); throw new Error('differ') })()", "differ"),
        ("setTimeout(() => refund(1))", "'refund' is not defined"),
        ("setTimeout(async () => t.refund(null.id))", "of null"),
        ("setTimeout(() => { if (!input) throw new Error('no id'); t.refund(input) })", "no id"),
        (
            "const f = () => { throw new Error('no id'); t.refund(1) }; setTimeout(() => f())",
            "no id",
        ),
        ("setTimeout(() => console.log(JSON.parse('{')))", "expect"),
    ],
)
def test_an_unhandled_rejection_fails_the_run(shop, source, message):
    error = shop.error(f"{SLEEP}{source}; return 'all is well'")
    assert message in error["message"]
    assert "(run.js:2:" in error["stack"]


@pytest.mark.parametrize(
    "source",
    [
        "const p = t.fail(); await t.get(1); try { await p } catch {}",
        "const p = (async () => { throw 1 })(); await t.get(1); try { await p } catch {}",
        "const all = [1, 2].map(async () => null.x); await t.get(1); await Promise.allSettled(all)",
        "await Promise.race([t.fail(), 0]); await t.get(1)",
        "await Array.fromAsync([1], () => t.fail()).catch(() => {})",
        "try { await import('./throws.js') } catch {}",
    ],
)
def test_a_rejection_may_get_its_handler_later(shop, source):
    shop.write("lib/throws.js", "throw new Error('on loading')")
    assert shop.value(f"{source}; return 1", "--modules", "lib") == 1


def test_a_failed_import_that_nothing_handles_fails_the_run(shop):
    shop.write("lib/throws.js", "throw new Error('on loading')")
    error = shop.error("import('./throws.js'); return 1", "--modules", "lib")
    assert error["message"] == "on loading"


def test_an_unhandled_rejection_lets_running_calls_finish_and_starts_no_more(shop):
    shop.tool("t.slow", "until grep -q t.fail effects.log; do sleep 0.01; done; sleep 0.3")
    result = shop.run("t.fail().then(); await t.slow(); await t.slow(); await t.refund(1)")
    assert result["error"]["code"] == "RUN_HOST_FUNCTION_ERROR"
    assert statuses(result)[:2] == ["t.fail rejected", "t.slow fulfilled"]
    assert "t.refund[1]" not in shop.calls_made()


def test_a_guard_that_throws_before_the_return_waits_for_no_call(shop):
    source = "setTimeout(() => { throw new Error('slow') }, 1); await t.hang()"
    assert shop.error(source, "--timeout", "600s")["message"] == "slow"


def test_a_bare_call_in_other_work_fails_the_run(shop):
    error = shop.error("t.get(1).then(() => { t.refund(1) }); return 1")
    assert error["code"] == "RUN_DETACHED_BRIDGE_REQUEST"


@pytest.mark.parametrize(
    "race",
    [
        "Promise.race([work(), sleep(5, 1)])",
        "Promise.any([work(), sleep(5, 1)])",
        "Promise.race([Promise.all([work().finally(() => {}), 0]), sleep(5, 1)])",
        "Promise.race([Promise.race([(async () => work())()]), sleep(5, 1)])",
        "(p => (p.catch(() => {}), Promise.race([p, sleep(5, 1)])))(work())",
        "new Promise((go, no) => { work().then(go, no); setTimeout(go, 5, 1) })",
    ],
)
def test_work_that_lost_a_race_does_not_hold_the_run(shop, race):
    source = f"{SLEEP}async function work() {{ await t.hang(); await t.refund(1) }} return {race}"
    result = shop.run(source)
    assert (result["value"], statuses(result)) == (1, ["t.hang cancelled"])
    assert "lost a race was left unfinished, at a call to t.hang" in result["logs"][0]["text"]


@pytest.mark.parametrize("ending", ["return 1", "throw 1", "for (;;) await sleep(1000)"])
def test_the_log_names_a_call_that_was_cut_off(shop, ending):
    shop.tool("t.stuck", "sleep 600")
    source = f"{SLEEP}await Promise.race([t.hang(), t.stuck(), t.get(1)]); {ending}"
    log = shop.run(source, "--timeout", "2s")["logs"][-1]
    assert log["text"].startswith("Call 2, to t.stuck, was cut off")


def test_a_loser_that_was_sleeping_has_its_call_reported(shop):
    source = f"{SLEEP}return Promise.race([sleep({HOUR}).then(() => t.refund(1)), 1])"
    result = shop.run(source)
    assert (result["value"], statuses(result)) == (1, ["t.refund cancelled"])
    assert shop.effects() == []


POLLERS = [
    "const timer = setInterval(async () => { await t.get(1) || go(clearInterval(timer)) }, HOUR)",
    "const poll = async () => { await t.get(1) ? setTimeout(poll, HOUR) : go() }; poll()",
]


@pytest.mark.parametrize("poller", POLLERS)
@pytest.mark.parametrize(
    "wait",
    [
        "Promise.race([new Promise((go) => { POLLER }), sleep(1)])",
        "new Promise((go, no) => { POLLER; setTimeout(no, 1) }).catch(() => {})",
    ],
)
def test_polling_that_timed_out_does_not_hold_the_run(shop, wait, poller):
    source = wait.replace("POLLER", poller).replace("HOUR", str(HOUR))
    result = shop.run(f"{SLEEP}await {source}; return 1")
    assert (result["value"], statuses(result)[-1]) == (1, "t.get cancelled")


@pytest.mark.parametrize("poller", POLLERS)
def test_polling_that_is_waited_for_goes_on(shop, poller):
    shop.tool("t.get", "[ $(wc -l <effects.log) -lt 3 ] && echo 1 || echo 0", idempotent=True)
    source = f"new Promise((go) => {{ {poller} }}).then(() => t.refund(1)); return 1"
    assert shop.value(source.replace("HOUR", "5")) == 1
    assert "t.refund[1]" in shop.calls_made()


def test_a_pause_for_other_work_leaves_the_losers_out(shop):
    shop.tool("t.stuck", "sleep 600")
    source = """await Promise.race([t.pay(1), t.stuck(), t.get(2)]);
        t.pay(3).then(() => {});
        return 1"""
    paused = shop.run(source)
    assert [asked["arguments"] for asked in paused["interruptions"]] == [[3]]
    result = shop.resume(paused, "--approve", "all")
    assert result["value"] == 1
    assert statuses(result) == [
        "t.pay cancelled",
        "t.stuck cancelled",
        "t.get fulfilled",
        "t.pay fulfilled",
    ]
    assert shop.calls_made() == ["t.get[2]", "t.pay[3]", "t.stuck[]"]


def test_a_module_finishes_its_work_too(shop):
    result = shop.run("t.get(1).then(() => t.refund(1))", "--source-type", "module")
    assert result["value"] == tag("undefined")
    assert shop.calls_made() == ["t.get[1]", "t.refund[1]"]
