"""Tools that are URLs, from the command line."""

import json
import socket
import threading

import pytest


def use(cordon, url, **settings):
    cordon.tools["api.call"] = {"url": url, **settings}
    cordon.write("tools.json", json.dumps({"tools": cordon.tools}))


def test_a_call_is_a_post_with_its_key_and_its_secrets(cordon, receiver):
    cordon.env["TOKEN"] = "tok-from-env"
    cordon.write("token.txt", "\ufefftok-from-file\r\n")
    headers = {
        "authorization": {"env": "TOKEN", "prefix": "Bearer "},
        "x-file": {"file": "token.txt"},
        "x-minted": {"command": ["echo", "tok-minted"]},
    }
    use(cordon, f"{receiver.url}/call?v=1", headers=headers)
    result = cordon.run('return await api.call("é", 0.1)')
    (seen,) = receiver.seen
    assert (result["value"], seen.path, seen.body) == (
        ["é", 0.1],
        "/call?v=1",
        '["é",0.1]\n'.encode(),
    )
    assert seen.headers["idempotency-key"] == result["calls"][0]["idempotencyKey"]
    assert [seen.headers[name] for name in headers] == [
        "Bearer tok-from-env",
        "tok-from-file",
        "tok-minted",
    ]
    assert "tok-" not in json.dumps(result)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ((400, b"private trace"), "Host function failed."),
        ((429, b"x" * 5_000_000), "Host function failed."),
        ((500, b'{"error": {"message": "Declined."}}'), "Declined."),
        ((307, b""), "Host function failed."),
        ((404, b'{"error": {"message": "No such order."}}'), "No such order."),
    ],
)
def test_a_failure_is_redacted_and_no_redirect_is_followed(sanitized, receiver, answer, told):
    use(sanitized, receiver.url)
    receiver.answer = lambda _: answer
    assert sanitized.value("return await api.call().catch((e) => e.message)") == told
    assert len(receiver.seen) == 1


def test_it_can_ask_a_question(sanitized, receiver):
    use(sanitized, receiver.url)
    receiver.answer = lambda r: (
        (200, told.encode()) if (told := r.headers["cordon-resolution"]) else (428, b'"log in"')
    )
    paused = sanitized.run("return await api.call()")
    (question,) = paused["interruptions"]
    assert question["payload"] == "log in"
    assert sanitized.resume(paused, "--resolve", question["id"] + '={"a":\n1}')["value"] == {"a": 1}
    assert len({request.headers["idempotency-key"] for request in receiver.seen}) == 1


@pytest.mark.parametrize("how", ["hangs up", "is silent", "is behind a proxy"])
def test_a_lost_answer_is_not_taken_for_a_failure(sanitized, receiver, how):
    over = threading.Event()
    receiver.answer = {
        "hangs up": lambda _: None,
        "is silent": lambda _: over.wait() and None,
        "is behind a proxy": lambda _: (504, b""),
    }[how]
    use(sanitized, receiver.url, timeoutSeconds=1 if how == "is silent" else 20)
    (lost,) = sanitized.run("return await api.call()")["interruptions"]
    over.set()
    assert lost["kind"] == "unknown-outcome"


@pytest.mark.parametrize(
    "status", [200, 302, 303, 408, 499, 500, 502, 503, 504, 520, 521, 522, 523, 524]
)
def test_a_page_from_somewhere_else_is_not_taken_for_a_failure(release, receiver, status):
    use(release, receiver.url)
    receiver.answer = lambda _: (status, b"<html>Something happened</html>")
    cause = release.cause_of_loss("for (;;) try { return await api.call() } catch {}")
    assert ("not valid JSON" if status == 200 else f"it answered {status}") in cause
    assert len(receiver.seen) == 1


def test_an_idempotent_call_is_tried_again_with_its_key(sanitized, receiver):
    use(sanitized, receiver.url, idempotent=True)
    # The second try finds the first still at work.
    answers = iter([(503, b""), (409, b""), (200, b"1")])
    receiver.answer = lambda _: next(answers)
    assert sanitized.value("return await api.call().catch(() => 'caught')") == 1
    assert len({request.headers["idempotency-key"] for request in receiver.seen}) == 1


def test_what_was_never_sent_is_a_failure(sanitized, receiver):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        use(sanitized, f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert "connect" in sanitized.error("return await api.call()")["cause"]
    use(sanitized, receiver.url, headers={"x-key": {"env": "UNSET"}})
    assert "UNSET is not set" in sanitized.error("return await api.call()")["cause"]
    assert receiver.seen == []


def test_an_answer_has_a_limit(sanitized, receiver):
    use(sanitized, receiver.url)
    receiver.answer = lambda _: (200, b'"%s"' % (b"x" * 200))
    flags = ("--limit", "maxHostFunctionOutputBytes=100")
    assert "size limit" in sanitized.cause_of_loss("return await api.call()", *flags)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "file:///etc/passwd"}, "must start with https://"),
        ({"url": "http://user:pw@a.test"}, "no user"),
        ({"url": "http://a.test", "command": ["true"]}, "both"),
        ({"url": "http://a.test", "headers": {"a": "b\nc: d"}}, "line break"),
        ({"url": "http://a.test", "tenants": "acme"}, "list of names"),
    ],
)
def test_a_wrong_tool_is_refused(sanitized, settings, words):
    use(sanitized, **settings)
    assert words in sanitized.refusal("run", "-e", "1")
