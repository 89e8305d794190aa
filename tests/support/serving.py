"""A `cordon serve` for tests. Each answer in JSON is checked against the OpenAPI file."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import jsonschema

OPENAPI = json.loads((Path(__file__).resolve().parents[2] / "docs/openapi.json").read_text())
# One without a parameter comes first, as in the server's own table.
PATHS = sorted(OPENAPI["paths"], key=lambda path: path.count("{"))


def check_answer(method, target, status, value):
    path = target.partition("?")[0]
    template = next((p for p in PATHS if re.fullmatch(re.sub("{.*?}", "[^/]+", p), path)), None)
    schema = {"$ref": "#/components/schemas/Error"}
    responses = OPENAPI["paths"].get(template, {}).get(method.lower(), {}).get("responses", {})
    if status < 400 or "content" in responses.get(str(status), {}):
        schema = responses[str(status)]["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema | {"components": OPENAPI["components"]}).validate(value)


class Server:
    def __init__(self, cordon, *flags, new_socket=socket.socket, **launch):
        self.launch = launch
        self.cordon, self.flags, self.new_socket = cordon, flags, new_socket
        self.log_path, self.port, self.keys = cordon.folder / "server.log", 0, {}
        self.start()

    def start(self):
        count = len(self.log(event="listening"))
        words = ("serve", "--listen", f"127.0.0.1:{self.port}", *self.flags)
        with self.log_path.open("a") as log:
            self.process = self.cordon.start(
                *words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.launch
            )
        while len(lines := self.log(event="listening")) == count:
            assert self.process.poll() is None, self.log_path.read_text()
            time.sleep(0.01)
        self.listening, self.url = lines[-1], lines[-1]["url"]
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log_path.read_text()[-8000:]

    def reload(self):
        count = len(self.log(event="reloaded"))
        self.process.send_signal(signal.SIGHUP)
        while len(self.log(event="reloaded")) == count:
            assert self.process.poll() is None, self.log_path.read_text()[-8000:]
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
            assert self.log(level="error") == []
        finally:
            self.kill()

    def log(self, **wanted):
        lines = self.log_path.read_text().split("\n")[:-1] if self.log_path.exists() else []
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def cli(self, *words):
        done = self.cordon(*words)
        assert done.returncode == 0, done
        return os.fsdecode(done.stdout).strip()

    def key(self, role="agent", tenant="acme"):
        if (role, tenant) not in self.keys:
            flags = ("--tenant", tenant, "--role", role, "--label", f"the {role}")
            self.keys[role, tenant] = self.cli("key", "create", *flags)
        return self.keys[role, tenant]

    def connect(self, port=None):
        wire = self.new_socket()
        wire.settimeout(120)
        wire.connect(("127.0.0.1", port or self.port))
        return wire

    def open(self, method, path, body=None, key=None, headers=(), port=None, **whose):
        """Returns once the head has come. With a `key` of False there is none."""
        connection = http.client.HTTPConnection("127.0.0.1", port or self.port)
        key = self.key(**whose) if key is None else key
        connection.sock = self.connect(port)
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | dict(headers)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        connection.sock, wire = None, connection.sock
        if wire:
            wire.close()
        return response

    def request(self, method, path, body=None, **options):
        with self.open(method, path, body, **options) as response:
            response.bytes = response.read()
        response.text = response.bytes.decode(errors="replace")
        if response.headers["content-type"] == "application/json" and method != "HEAD":
            response.json = json.loads(response.text)
            check_answer(method, path, response.status, response.json)
        elif response.headers["content-type"] == "application/x-ndjson":
            response.json = [json.loads(line) for line in response.text.split("\n") if line]
        return response

    def ok(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        assert response.status < 300, response.text
        return response.json

    def get(self, path, **options):
        return self.ok("GET", path, **options)

    def refusal(self, method, path, body=None, **options):
        """The status, the code and the message, as one line."""
        response = self.request(method, path, body, **options)
        assert response.status >= 400, response.text
        return "{} {code}: {message}".format(response.status, **response.json["error"])

    def run(self, source, tenant="acme", **order):
        return self.ok("POST", "/v1/runs", {"source": source, **order}, tenant=tenant)

    def finish(self, run, **options):
        return self.get(f"/v1/runs/{run['id']}?wait=true", **options)

    def decide(self, approval, verb="approve", role="approver", **body):
        return self.ok("POST", f"/v1/approvals/{approval['id']}/{verb}", body, role=role)

    def audit(self, tenant="acme"):
        """As the operator reads it."""
        return json.loads(self.cli("tenant", "audit", tenant, "--json"))["entries"]

    def usage(self, tenant="acme"):
        """Over all time, so that no test depends on the turn of a month."""
        words = ("--tenant", tenant, "--json", "--from", "2020", "--to", "2100")
        (line,) = json.loads(self.cli("usage", *words))["usage"]
        return line

    def routes(self):
        lines = self.cli("serve", "--routes").split("\n")
        return [(method, path, roles) for method, path, *roles in map(str.split, lines)]

    def metric(self, name):
        text = self.request("GET", "/metrics", key=False).text
        return float(re.search(rf"^cordon_{name} (.*)", text, re.M)[1])
