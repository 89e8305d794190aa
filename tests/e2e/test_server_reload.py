"""SIGHUP, and a socket that a service manager holds through a restart."""

import json
import os
import signal
import socket
import ssl
import subprocess

import pytest
from conftest import wait_for
from serving import Server


def make_certificate(cordon, name):
    words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    words += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *words.split()], cwd=cordon.folder, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=cordon.folder / "cert.pem")
    return lambda: trust.wrap_socket(socket.socket(), server_hostname="127.0.0.1")


def name_served(server):
    with server.connect() as wire:
        return wire.getpeercert()["subject"][0][0][1]


def test_a_new_certificate_is_served_and_no_connection_is_dropped(sanitized):
    sanitized.tool("pay", approval=True)
    flags = ("--tools", "tools.json", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    server = Server(sanitized, *flags, new_socket=make_certificate(sanitized, "old"))
    try:
        run = server.run("await pay(1)")
        with server.open("GET", f"/v1/runs/{run['id']}/events?follow=true") as stream:
            server.new_socket = make_certificate(sanitized, "new")
            server.reload()
            assert name_served(server) == "new" and not server.log(level="error")

            sanitized.write("key.pem", "half written")
            server.reload()
            assert "stays as it was" in server.log(level="error")[0]["message"]
            assert name_served(server) == "new"

            server.decide(run["approvals"][0])
            assert json.loads(stream.read().split(b"\n")[-2])["type"] == "completed"
    finally:
        server.stop()


def test_a_tool_for_a_tenant_that_does_not_exist_is_named(sanitized, serve):
    sanitized.tool("pay", tenants=["acme"])
    server = serve()
    server.key()
    server.reload()
    (warning,) = server.log(event="tools")
    assert warning["message"] == 'pay: there is no tenant "acme"'


def test_a_certificate_that_has_expired_does_not_replace_a_good_one(sanitized):
    flags = ("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    server = Server(sanitized, *flags, new_socket=make_certificate(sanitized, "good"))
    try:
        with server.connect() as wire:
            expiry = ssl.cert_time_to_seconds(wire.getpeercert()["notAfter"])
        words = "x509 -in cert.pem -signkey key.pem -days 0 -out expired.pem"
        subprocess.run(["openssl", *words.split()], cwd=sanitized.folder, check=True)
        (sanitized.folder / "expired.pem").rename(sanitized.folder / "cert.pem")
        server.reload()
        assert "cert.pem has expired" in server.log(level="error")[0]["message"]
        assert server.metric("certificate_expiry_seconds") == expiry
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("missing.pem", "key.pem", "cannot read missing.pem: No such file"),
        ("key.pem", "cert.pem", "cert.pem is not a private key"),
        ("key.pem", "key.pem", "key.pem is not a certificate"),
        ("cert.pem", "other.pem", "other.pem is not the key of cert.pem"),
    ],
)
def test_a_wrong_file_for_tls_is_named(sanitized, certificate, key, words):
    make_certificate(sanitized, "other")
    (sanitized.folder / "key.pem").rename(sanitized.folder / "other.pem")
    make_certificate(sanitized, "own")
    flags = ("--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)
    assert words in sanitized("serve", *flags).stderr


def test_a_reload_during_the_start_waits_for_it(sanitized):
    os.mkfifo(sanitized.folder / "tools.json")
    words = ("serve", "--listen", "127.0.0.1:0", "--tools", "tools.json")
    with sanitized.start(*words, stderr=subprocess.PIPE) as server:
        with open(sanitized.folder / "tools.json", "w") as tools:
            server.send_signal(signal.SIGHUP)
            (sanitized.folder / "tools.json").unlink()
            sanitized.write("tools.json", '{"tools": {}}')
            tools.write('{"tools": {}}')
        has_reloaded = any("reloaded" in os.fsdecode(line) for line in server.stderr)
        server.terminate()
        assert has_reloaded and server.wait() == 0


def test_new_runs_get_new_tools_and_one_under_way_keeps_its_own(sanitized):
    sanitized.tool("wait", "while [ ! -e go ]; do sleep 0.02; done")
    sanitized.tool("version", "echo 1")
    server = Server(sanitized, "--tools", "tools.json")
    try:
        under_way = server.run("await wait(); return await version()", wait=False)
        wait_for(sanitized.effects)
        sanitized.tool("version", "echo 2")
        assert server.run("return await version()")["value"] == 1
        server.reload()
        assert server.run("return await version()")["value"] == 2
        sanitized.write("go", "")
        assert server.finish(under_way)["value"] == 1

        sanitized.write("tools.json", '{"tools": ')
        server.reload()
        assert "the tools stay as they were" in server.log(level="error")[0]["message"]
        assert server.run("return await version()")["value"] == 2
    finally:
        server.stop()


def test_a_request_waits_in_an_activated_socket_through_a_restart(sanitized):
    with socket.create_server(("127.0.0.1", 0)) as held:
        activate = f'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&{held.fileno()}'
        launch = {"prefix": ("bash", "-c", activate, "bash"), "pass_fds": [held.fileno()]}
        with Server(sanitized, **launch) as server:
            assert server.port == held.getsockname()[1]
            server.stop()
            with server.connect() as wire:
                wire.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
                server.start()
                assert wire.recv(100).startswith(b"HTTP/1.1 200")
