"""The server as HTTP: bad and slow clients, TLS, what operators read, and the OpenAPI file."""

import contextlib
import http.client
import json
import os
import re
import ssl
import subprocess
import sys

import pytest
from conftest import BUILDS, Cordon, wait_for
from prometheus_client.parser import text_string_to_metric_families
from serving import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    cordon = Cordon(BUILDS["sanitized"], tmp_path_factory.mktemp("http"))
    cordon.env["CORDON_ACCEL"] = "tcg"
    cordon.tool("pay", approval=True)
    with Server(cordon, "--request-timeout", "1s", "--tools", "tools.json") as server:
        yield server


def post(server, *headers):
    lines = ["POST /v1/runs HTTP/1.1", "Host: a", f"Authorization: Bearer {server.key()}", *headers]
    return "\r\n".join([*lines, "", ""])


def answer_on(wire):
    response = http.client.HTTPResponse(wire)
    response.begin()
    return response.status, json.loads(response.read())


BAD = {
    "garbage": (400, lambda s: "\x16\x03\x01 hello"),
    "two lengths": (400, lambda s: post(s, "Content-Length: 1", "Content-Length: 2")),
    "a bad chunk": (400, lambda s: post(s, "Transfer-Encoding: chunked") + "zz\r\n"),
    "a huge head": (431, lambda s: post(s, "A: " + "a" * 100000)),
    "a huge body, unsent": (413, lambda s: post(s, "Content-Length: 99999999999")),
    "huge chunks": (
        413,
        lambda s: post(s, "Transfer-Encoding: chunked") + f"100000\r\n{' ' * 2**20}\r\n" * 7,
    ),
    "a slow head": (408, lambda s: "GET / HT"),
    "a slow body": (408, lambda s: post(s, "Content-Length: 20") + "{"),
    "an absolute target": (400, lambda s: "GET http://a/healthz HTTP/1.1\r\nHost: a\r\n\r\n"),
    "an unknown route": (404, lambda s: "GET /v1/../healthz HTTP/1.1\r\nHost: a\r\n\r\n"),
    "a wrong method": (405, lambda s: "PUT /v1/runs HTTP/1.1\r\nHost: a\r\n\r\n"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_a_json_error(server, case):
    status, text = BAD[case]
    text = text(server).encode()
    with server.connect() as wire:
        wire.sendall(text)
        answer = answer_on(wire)
    assert answer[0] == status and answer[1]["error"]["message"]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b'{"source": "", "source": ""}',
        b'{"source": "\xff"}',
        b'{"source": "\\u0000"}',
        b'{"source": "", "input": ' + b"[" * 10**6,
    ],
    ids=lambda body: body[:30],
)
def test_a_bad_body_is_refused(server, body):
    assert server.refusal("POST", "/v1/runs", body).startswith("400 bad_request")


def test_requests_on_one_connection_and_a_body_as_people_save_it(server):
    body = '\ufeff\r\n{\r\n  "source": "return \'é\'"\r\n}\r\n\r\n'.encode()
    with server.connect() as wire:
        wire.sendall(post(server, f"Content-Length: {len(body)}", "Expect: 100-continue").encode())
        assert wire.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.sendall(body)
        assert answer_on(wire)[1]["value"] == "é"
        wire.sendall(
            b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /healthz HTTP/1.0\r\nHost: a\r\n\r\n"
        )
        assert wire.makefile("rb").read().count(b'{"status":"ok"}') == 2


def test_a_tenant_that_stalls_holds_up_no_other(serve):
    server = serve("--request-timeout", "60s")
    text, other = post(server, "Content-Length: 2").encode(), server.key(tenant="other")
    server.cli("tenant", "set", "acme", "--rate", "100000")
    with contextlib.ExitStack() as stack:
        for _ in range(256):
            stack.enter_context(server.connect()).sendall(text)
            stack.enter_context(server.connect()).sendall(b"GET /")
        wait_for(lambda: server.metric("busy_threads") > 256)
        wait_for(lambda: server.request("GET", "/v1/runs").status == 429)
        assert server.ok("POST", "/v1/runs", {"source": "return 1"}, key=other)["value"] == 1
    wait_for(lambda: server.request("GET", "/v1/runs").status == 200)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 201),
        ({"Origin": "http://a", "Host": "a"}, 201),
    ],
)
def test_no_other_origin_may_use_a_key(server, headers, status):
    response = server.request("POST", "/v1/runs", {"source": ""}, headers=headers)
    assert response.status == status
    assert not any(
        name.lower().startswith(("access-control", "set-cookie")) for name in response.headers
    )


def test_metrics_and_logs(server):
    run = server.run("return 'a-private-value'")
    server.get(f"/v1/runs/{run['id']}?x=a-private-query")
    wait_for(
        lambda: server.log(event="request", path=f"/v1/runs/{run['id']}", status=200, tenant="acme")
    )
    text = server.request("GET", "/metrics", key=False).text
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert families["cordon_runs_completed"].samples[0].value >= 1
    labels = {"method": "GET", "route": "/v1/runs/{runId}", "status": "2xx"}
    assert labels in [sample.labels for sample in families["cordon_http_requests"].samples]
    assert "acme" not in text and not re.search("a-private|cdk1_", server.log_path.read_text())


def test_tls(sanitized, serve):
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    words += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(
        ["openssl", *words.split()], cwd=sanitized.folder, check=True, capture_output=True
    )
    server = serve("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        server.request("GET", "/healthz")
    trust = ssl.create_default_context(cafile=sanitized.folder / "cert.pem")
    plain = server.new_socket
    server.new_socket = lambda: trust.wrap_socket(plain(), server_hostname="127.0.0.1")
    assert server.url.startswith("https://")
    assert server.run("return input + input", input="x" * 300000)["value"] == "x" * 600000


@pytest.mark.slow
def test_schemathesis(server, tmp_path):
    server.cli("tenant", "set", "fuzzed", "--rate", "100000", "--run-time", "1s")
    for _ in range(3):
        server.run("await pay(1)", tenant="fuzzed")
    # It would revoke the key that it is using, and wait for a person.
    skipped = ["--exclude-operation-id=revokeKey", "--exclude-operation-id=rotateKey"]
    server.cli("tenant", "set", "fuzzed", "--approval-time", "1s")
    # On a host with KVM, it would pull whatever references it makes up.
    server.cli("tenant", "set", "fuzzed", "--no-sandboxes")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_headers_conformance,response_schema_conformance,"
    checks += "ignored_auth,unsupported_method"
    words = [
        f"{server.url}/openapi.json",
        f"--checks={checks}",
        "--max-examples=8",
        "--seed=1",
        "--phases=coverage,fuzzing",
        *skipped,
    ]
    header = f"--header=Authorization: Bearer {server.key('admin', 'fuzzed')}"
    program = os.path.join(os.path.dirname(sys.executable), "schemathesis")
    done = subprocess.run(
        [program, "run", header, *words], cwd=tmp_path, env={}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert len(server.log(event="request", tenant="fuzzed")) > 500
