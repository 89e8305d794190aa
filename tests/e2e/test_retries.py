"""A script's own timeout stops no call, so a retry after it must not repeat the effect."""

import pytest

SLEEP = "const sleep = (ms, value) => new Promise((go) => setTimeout(go, ms, value));\n"
GUARDS = [
    "Promise.race([work, sleep(ms).then(() => { throw new Error('slow') })])",
    "new Promise((go, no) => { setTimeout(no, ms); work.then(go).catch(no) })",
    """new Promise((go, no) => {
         const timer = setTimeout(() => no(new Error('slow')), ms);
         work.then((value) => { clearTimeout(timer); go(value) }, (error) => no(error));
       })""",
    "new Promise(async (go, no) => { setTimeout(no, ms); go(await work) })",
    "(work.then(console.log, () => {}), Promise.race([work, sleep(ms).then(() => null.x)]))",
    """new Promise((go, no) => {
         const finish = (error, value) => (error ? no(error) : go(value));
         setTimeout(finish, ms, 'slow'); work.then((value) => finish(null, value), finish);
       })""",
]
# The first call answers only once the script has seen its timeout.
SLOW_ONCE = "mkdir first 2>/dev/null && until [ -e late ]; do sleep 0.01; done; "


@pytest.fixture
def shop(sanitized):
    sanitized.tool("t.late", "touch late", idempotent=True)
    sanitized.tool("t.refund", SLOW_ONCE + "echo 1")
    return sanitized


def retrying(work, guard=GUARDS[0], ending="return await main()", backoff=""):
    """Only the first try has a short timeout, so that no other result depends on timing."""
    return f"""{SLEEP}const guard = (work, ms) => {guard};
        async function main() {{
          for (const ms of [200, 20000, 20000]) {{
            try {{ return await guard({work}, ms) }} catch {{ await t.late(); {backoff} }}
          }}
          return 'gave up'
        }}
        {ending}"""


def refunds(shop):
    return [key for name, _, key in shop.effects() if name == "t.refund"]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("backoff", ["", "await sleep(200)"])
def test_a_person_decides_on_the_retry(shop, guard, backoff):
    paused = shop.run(retrying("t.refund(7)", guard, backoff=backoff))
    (asked,) = paused["interruptions"]
    assert (asked["kind"], paused["calls"][0]["status"]) == ("unknown-outcome", "fulfilled")
    assert "stop waiting for call 1" in asked["payload"]["cause"]
    assert shop.resume(paused, "--resolve", "all=5")["value"] == 5
    assert len(refunds(shop)) == 1


@pytest.mark.parametrize("rest", ["sleep(20000)", "t.hang()", "Promise.allSettled([t.hang()])"])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_step_that_had_finished_before_the_timeout_is_not_repeated(shop, guard, rest):
    shop.tool("t.refund", "echo 1")
    shop.tool("t.hang", "sleep 600", idempotent=True)
    job = f"(async () => {{ await t.refund(7); await {rest} }})()"
    paused = shop.run(retrying(job, guard))
    assert [asked["hostFunctionName"] for asked in paused["interruptions"]] == ["t.refund"]
    assert len(refunds(shop)) == 1


def test_the_log_says_that_a_call_which_timed_out_has_succeeded(shop):
    source = """await Promise.race([t.refund(7), sleep(1)]);
        await t.late(); await t.settled(); return 'timed out'"""
    shop.tool("t.settled", "sleep 0.5", idempotent=True)
    (log,) = shop.run(SLEEP + source)["logs"]
    assert log["text"].startswith("Call 1, to t.refund, succeeded")


def test_an_approved_retry_is_made(shop):
    paused = shop.run(retrying("t.refund(7)"))
    assert shop.resume(paused, "--approve", "all")["value"] == 1
    first, second = refunds(shop)
    assert first == second == paused["interruptions"][0]["idempotencyKey"]


def test_the_same_holds_after_the_script_has_returned(shop):
    paused = shop.run(retrying("t.refund(7)", ending="main(); return 0", backoff="await sleep(1)"))
    assert [asked["kind"] for asked in paused["interruptions"]] == ["unknown-outcome"]
    assert len(refunds(shop)) == 1


def test_the_retry_of_an_idempotent_call_has_the_same_key(shop):
    shop.tool("t.refund", SLOW_ONCE + "echo 1", idempotent=True)
    result = shop.run(retrying("t.refund(7)", ending="await main(); return t.refund(7)"))
    assert result["value"] == 1
    assert "Call 3, to t.refund, repeats call 1" in result["logs"][0]["text"]
    first, retry, next_call = refunds(shop)
    assert first == retry != next_call


def test_abandoned_work_does_not_repeat_a_step_of_its_retry(shop):
    wait = "until grep -q t.refund effects.log; do sleep 0.01; done"
    shop.tool("t.get", f"mkdir got 2>/dev/null && {wait}; echo 1", idempotent=True)
    shop.tool("t.refund", "echo 1")
    ending = "await main(); await sleep(20000)"
    paused = shop.run(retrying("t.get(7).then(() => t.refund(7))", ending=ending))
    assert [asked["hostFunctionName"] for asked in paused["interruptions"]] == ["t.refund"]
    assert len(refunds(shop)) == 1


def test_a_first_try_that_failed_is_retried_unasked(shop):
    shop.tool("t.refund", SLOW_ONCE + "mkdir failed && exit 1; echo 1")
    source = retrying(
        "(first ??= t.refund(7), tries++ ? t.refund(7) : first)",
        backoff="await first.catch(() => {})",
    )
    assert shop.value(f"let first, tries = 0; {source}") == 1


@pytest.mark.parametrize(
    "source",
    [
        retrying("t.refund(ms)"),
        "await t.late(); for (const _ of 'abc') await Promise.race([t.refund(7), sleep(20000)])",
        """let open; await new Promise((go) => { open = go; setTimeout(go) }); await t.late();
           await t.refund(7).then(() => open()); await t.refund(7)""",
        """const work = t.refund(7); await Promise.race([work, sleep(1)]);
           await Promise.all([work, t.late()]); await t.refund(7)""",
        """const work = t.refund(7); await Promise.race([work, sleep(1)]);
           await t.late(); await sleep(500); await work; await t.refund(7)""",
        """const work = (async () => { await t.refund(7); await sleep(1) })();
           await Promise.race([work, sleep(1)]);
           await t.late(); await sleep(500); await work; await t.refund(7)""",
        """await t.late(); const running = new Set();
           for (const _ of 'abcdefgh') {
             const work = t.refund(7).then(() => running.delete(work)); running.add(work);
             if (running.size > 2) await Promise.race([...running]);
             await sleep(1);
           }""",
        """const beat = async () => { for (;;) { await t.refund(7); await sleep(1) } };
           for (const _ of 'abc') await Promise.race([t.late().then(t.late), beat()])""",
        """const work = async () => { await t.late(); await sleep(300); await t.refund(7) };
           await Promise.race([work(), t.late(1).then(() => t.late(2)).then(() => t.late(3))]);
           await sleep(600); await t.refund(7)""",
        """const poll = async () => { for (;;) { await t.refund(7); await sleep(1) } };
           await Promise.race([poll(), sleep(1)]); await t.late(); await sleep(300)""",
    ],
)
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_that_is_no_retry_is_made_with_its_own_key(shop, source, idempotent):
    shop.tool("t.refund", SLOW_ONCE + "echo 1", idempotent=idempotent)
    result = shop.run(source if source.startswith(SLEEP) else SLEEP + source)
    assert result["status"] == "completed", result
    assert len(set(refunds(shop))) == len(refunds(shop)) >= 2
