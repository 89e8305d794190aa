"""A network of the tests' own, and a guest in it whose sockets a test can use."""

import http.client
import io
import json
import os
import socket
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

HERE = Path(__file__).parent
LISTED, UNLISTED, SIX = "10.77.0.1", "10.99.0.1", "fd77::1"
RANGES = ["10.77.0.0/16", "fd77::/16"]
TOKEN = "tok-5f1c9a/77e2+d0b4"
MASKED = "*" * len(TOKEN)
BEARER = {"headers": {"authorization": {"env": "TOKEN", "prefix": "Bearer "}}}
INJECT = {"transform": [BEARER]}


def make_certificate(folder, name, *flags):
    words = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN=lab {name}"]
    subprocess.run([*words, *files, *flags], cwd=folder, check=True, capture_output=True)


class Lab:
    def __init__(self, folder):
        self.folder, self.start = folder, 0
        names = ["-addext", f"subjectAltName=DNS:*.lab.test,IP:{LISTED}"]
        make_certificate(folder, "authority")
        make_certificate(folder, "impostor", *names)
        make_certificate(
            folder, "server", *names, "-CA", "authority.pem", "-CAkey", "authority.key"
        )
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{LISTED} filed.test\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (folder / "token").write_text(TOKEN)
        self.is_root = os.geteuid() == 0
        as_user = [] if self.is_root else ["--map-current-user", "--keep-caps"]
        (self.line, theirs), self.line_lock = socket.socketpair(), threading.Lock()
        self.process = subprocess.Popen(
            [
                "unshare",
                "--net",
                "--mount",
                *as_user,
                sys.executable,
                HERE / "lab_servers.py",
                folder,
            ],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=theirs,
            stdout=subprocess.PIPE,
        )
        theirs.close()
        assert self.process.stdout.readline() == b"ready\n"

    def socket(self):
        """One that belongs to its network."""
        with self.line_lock:
            self.line.send(b".")
            return socket.socket(fileno=socket.recv_fds(self.line, 1, 1)[1][0])

    def commit(self, name, text):
        """To the repository at /git. Returns the commit."""
        repository = self.folder / "repository"
        repository.mkdir(exist_ok=True)
        (repository / name).write_text(text)
        for words in ("init -q", "add .", "-c user.name=lab -c user.email= commit -qm more"):
            subprocess.run(["git", *words.split()], cwd=repository, check=True)
        return subprocess.check_output(
            ["git", "rev-parse", "HEAD"], cwd=repository, text=True
        ).strip()

    def close(self):
        self.line.close()
        self.process.communicate()

    def entrance(self):
        """The words that run a command inside."""
        as_user = [] if self.is_root else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.process.pid}", "--net", "--mount", *as_user]

    def admit(self, cordon):
        """From now on its commands run inside."""
        cordon.prefix = [*self.entrance(), "env", f"--chdir={cordon.folder}", *cordon.prefix]
        cordon.env = {k: v for k, v in cordon.env.items() if not k.endswith("_proxy")} | {
            "SSL_CERT_FILE": str(self.folder / "authority.pem"),
            "TOKEN": TOKEN,
        }
        return cordon

    def forget(self):
        self.start = (self.folder / "events").stat().st_size

    def seen(self, kind):
        lines = (self.folder / "events").read_bytes()[self.start :].splitlines()
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    def headers_seen(self, name):
        return [v for request in self.seen("request") for k, v in request["headers"] if k == name]


def policy_text(allow, **rest):
    return json.dumps({"allow": allow, "privateRanges": RANGES} | rest)


class GuestError(Exception):
    pass


class Wire:
    """A socket in the guest."""

    def __init__(self, guest, index):
        self.guest, self.index, self.unread = guest, index, b""

    def __call__(self, name, *arguments):
        return self.guest(name, self.index, *arguments)

    def send(self, text):
        self("send", text)
        return self

    def receive(self):
        data, self.unread = self.unread or self("receive").encode("latin-1"), b""
        return data

    def exactly(self, size):
        data, self.unread = self.unread, b""
        while len(data) < size:
            data += (more := self.receive())
            assert more, data
        data, self.unread = data[:size], data[size:]
        return data

    def until(self, mark):
        data = b""
        while not data.endswith(mark):
            data += self.exactly(1)
        return data

    def rest(self):
        return b"".join(iter(self.receive, b""))

    def is_cut(self):
        try:
            return self.receive() == b""
        except GuestError as error:
            return "Reset" in str(error) or "EOF" in str(error)

    # What http.client needs of a socket. One byte at a time, so that it reads nothing ahead.
    def makefile(self, _):
        return io.BufferedReader(Wire.Unbuffered(self), 1)

    class Unbuffered(io.RawIOBase):
        def __init__(self, wire):
            self.wire = wire

        def readable(self):
            return True

        def readinto(self, room):
            data = self.wire.receive()
            data, self.wire.unread = data[: len(room)], data[len(room) :]
            room[: len(data)] = data
            return len(data)

    def response(self, method="GET"):
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        response.text = response.read().decode("latin-1")
        return response


class Guest:
    def __init__(self, lab, box):
        self.lab, self.box, self.cordon, self.log_start = lab, box, box.cordon, 0
        for source, name in [
            (lab.folder / "authority.pem", "lab-authority.pem"),
            (HERE / "lab_client.py", "client.py"),
        ]:
            box.cordon.ok("sandbox", "cp", source, f"{box.name}:{name}")
        self.process = box.start("exec python3 client.py")

    def close(self):
        self.process.communicate()

    def __call__(self, *call):
        self.process.stdin.write(json.dumps(call).encode() + b"\n")
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise GuestError(answer["error"])
        return answer["value"]

    def follow(self, allow, env=None, **rest):
        text = policy_text(allow, **rest).encode()
        self.cordon.ok("sandbox", "policy", self.box.name, "-", stdin=text, env=env)

    def connect(self, host, port):
        return Wire(self, self("connect", host, port))

    def open(self, url):
        parts = urllib.parse.urlsplit(url)
        wire = self.connect(parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme])
        if parts.scheme == "https":
            wire.issuer = wire("start_tls", parts.hostname)
        return wire

    def ask(self, url, method="GET", headers=(), body=None, wire=None):
        """The path goes exactly as it is written."""
        _, _, authority, path = url.split("/", 3)
        lines = [f"{method} /{path} HTTP/1.1", f"Host: {authority}", *headers]
        lines += [] if body is None else [f"Content-Length: {len(body)}"]
        return (wire or self.open(url)).send("\r\n".join([*lines, "", body or ""]))

    def fetch(self, url, method="GET", **options):
        return self.ask(url, method, **options).response(method)

    def log_path(self):
        return self.cordon.home / f"logs/{self.box.name}.jsonl"

    def log(self, **wanted):
        lines = self.log_path().read_bytes()[self.log_start :].splitlines()
        return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]

    def forget(self):
        self("close_all")
        self.lab.forget()
        self.log_start = self.log_path().stat().st_size if self.log_path().exists() else 0
