"""The servers of a network namespace that has no route out: lab_servers.py FOLDER

It prints a line once they listen, notes what they see in FOLDER/events, and ends with its input.
That is a socket, on which each byte asks for a socket of this network.
"""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
import urllib.parse
import zlib
from pathlib import Path

FOLDER = Path(sys.argv[1])
LISTED, UNLISTED, SIX = "10.77.0.1", "10.99.0.1", "fd77::1"
# Any other name under lab.test is at the listed address.
NAMES = {
    "inside.lab.test": [UNLISTED],
    "mixed.lab.test": [UNLISTED, LISTED],
    "loop.lab.test": ["127.0.0.1"],
    "mapped.lab.test": [f"::ffff:{UNLISTED}"],
    "six.lab.test": [SIX],
    "missing.lab.test": [],
}
events = os.open(FOLDER / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
asked = set()


def note(kind, **details):
    os.write(events, json.dumps({"kind": kind, **details}).encode() + b"\n")


class Dns(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, kind = ".".join(labels), query[at + 2]
        note("dns", name=name)
        addresses = NAMES.get(name, [LISTED] if name.endswith(".lab.test") else [])
        if name.startswith("rebind") and kind == 1:
            addresses = [UNLISTED if name in asked else LISTED]
            asked.add(name)
        family = socket.AF_INET if kind == 1 else socket.AF_INET6
        found = [socket.inet_pton(family, a) for a in addresses if (":" in a) == (kind != 1)]
        records = [struct.pack(">HHHIH", 0xC00C, kind, 1, 0, len(each)) + each for each in found]
        head = struct.pack(">HHHHH", 0x8180 if addresses else 0x8183, 1, len(records), 0, 0)
        sender.sendto(
            b"".join([query[:2], head, query[12 : at + 5], *records]), self.client_address
        )


def frame(first, payload):
    size = len(payload)
    length = bytes([size]) if size < 126 else struct.pack(">BQ", 127, size)
    return bytes([first]) + length + payload


def dripped(text):
    for byte in text:
        time.sleep(0.003)
        yield bytes([byte])


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(parts)

    def answer(self, body, status=200, **headers):
        """A body that is not bytes gives the chunks."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        is_whole = isinstance(body, bytes)
        self.send_header(
            *(("Content-Length", len(body)) if is_whole else ("Transfer-Encoding", "chunked"))
        )
        self.end_headers()
        if self.command == "HEAD":
            return
        for piece in [body] if is_whole else body:
            self.wfile.write(piece if is_whole else b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"" if is_whole else b"0\r\n\r\n")

    def serve(self):
        headers = [[name.lower(), value] for name, value in self.headers.items()]
        target = self.requestline.split()[1]
        note("head", target=target)
        self.body = self.read_body()
        seen = {"method": self.command, "target": target, "headers": headers}
        note(
            "request",
            **seen,
            body=self.body[:4096].decode("latin-1"),
            size=len(self.body),
            digest=hashlib.sha256(self.body).hexdigest(),
            client=self.client_address[1],
        )
        url = urllib.parse.urlsplit(self.path)
        _, route, self.rest = (url.path + "/").split("/", 2)
        self.options = dict(urllib.parse.parse_qsl(url.query))
        self.token = self.headers.get("authorization", "").encode()
        handler = getattr(self, f"route_{route}", None)
        if handler:
            handler()
        else:
            self.answer(json.dumps(seen).encode(), x_echo=self.token.decode())

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def route_drip(self):
        self.answer(dripped(b"<" + self.token + b">"))

    def route_packed(self):
        """Compresses if it is allowed to, or with `always` whatever it was told."""
        body = b"<" + self.token + b">" + bytes(int(self.options.get("zeros", 0)))
        coding = self.options.get("always") or self.headers.get("accept-encoding", "identity")
        if coding == "identity":
            self.answer(body)
            return
        window_bits = {"gzip": 31, "zlib": 15, "raw": -15}[self.options.get("format", "gzip")]
        packed = zlib.compress(body, int(self.options.get("level", 9)), window_bits)
        packed = packed[: int(self.options.get("cut", len(packed)))]
        packed += self.options.get("trailer", "").encode()
        self.answer(dripped(packed) if "drip" in self.options else packed, content_encoding=coding)

    def route_raw(self):
        self.wfile.write(self.options["text"].encode().replace(b"TOKEN", self.token))
        self.close_connection = True

    def route_patient(self):
        """It notes that its client has left, and still keeps the connection."""
        with contextlib.suppress(OSError):
            self.rfile.read(1)
        note("given up")
        threading.Event().wait()

    def route_zeros(self):
        self.answer(bytes(1 << 16) for _ in range(int(self.rest.strip("/")) >> 16))

    def route_events(self):
        """The second event comes only once the test has made the file."""

        def stream():
            yield b"data: first " + self.token + b"\n\n"
            while not (FOLDER / self.options["until"]).exists():
                time.sleep(0.01)
            yield b"data: second\n\n"

        self.answer(stream(), content_type="text/event-stream")

    def route_socket(self):
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        digest = hashlib.sha1(key.encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        half = len(self.token) // 2 + 3
        parts = (
            frame(0x01, self.token[:half]),
            frame(0x89, self.token),
            frame(0x80, self.token[half:]),
        )
        self.wfile.write(b"".join(parts))
        while head := self.rfile.read(6):
            self.wfile.write(frame(0x81, self.rfile.read(head[1] & 0x7F)))
        self.close_connection = True

    def is_let_in(self):
        is_private = self.headers["host"].startswith("private.")
        token = (FOLDER / "token").read_bytes()
        keys = (b"Bearer " + token, b"Basic " + base64.b64encode(b"user:" + token))
        if is_private and self.token not in keys:
            self.answer(b"", 401)
            return False
        return True

    def route_files(self):
        path = FOLDER / "files" / self.rest.strip("/")
        path = path / "index.html" if path.is_dir() else path
        kind = {".html": "text/html", "": "application/json"}.get(
            path.suffix, "application/octet-stream"
        )
        if self.is_let_in():
            self.answer(
                *(path.read_bytes(), 200) if path.exists() else (b"", 404), content_type=kind
            )

    def route_git(self):
        if not self.is_let_in():
            return
        words = [
            "git",
            "-c",
            "uploadpack.allowAnySHA1InWant=true",
            "upload-pack",
            "--stateless-rpc",
            FOLDER / "repository",
        ]
        if self.command == "GET":
            refs = subprocess.check_output([*words, "--advertise-refs"])
            body, kind = b"001e# service=git-upload-pack\n0000" + refs, "advertisement"
        else:
            body, kind = subprocess.check_output(words, input=self.body), "result"
        self.answer(body, content_type=f"application/x-git-upload-pack-{kind}")


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(1 << 16):
            note("bytes", data=data[:200].decode("latin-1"))
            self.request.sendall(data)
        self.request.sendall(b"bye")


class Greeter(Echo):
    def handle(self):
        self.request.sendall(b"SSH-2.0-lab\r\n")
        super().handle()


class Proxy(socketserver.StreamRequestHandler):
    """It knows one name that the resolver does not."""

    def handle(self):
        lines = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
        note("proxy", lines=lines)
        host, _, port = lines[0].split()[1].rpartition(":")
        if port == "8443":
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        server = socket.create_connection(
            (LISTED if host == "missing.lab.test" else host, int(port))
        )
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")

        def copy(receive, to):
            with contextlib.suppress(OSError):
                while data := receive(1 << 16):
                    to.sendall(data)
                to.shutdown(socket.SHUT_WR)

        threading.Thread(target=copy, args=(self.rfile.read1, server), daemon=True).start()
        copy(server.recv, self.request)


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, handler, certificate=None):
        super().__init__(("::", port), handler)
        self.tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.tls:
            self.tls.load_cert_chain(FOLDER / f"{certificate}.pem", FOLDER / f"{certificate}.key")

    def finish_request(self, request, client):
        address, port = request.getsockname()[:2]
        note("connection", address=address.removeprefix("::ffff:"), port=port)
        with contextlib.suppress(OSError, ValueError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client)
        note("closed", port=port)


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in (LISTED, UNLISTED, SIX):
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    for name in ("hosts", "resolv.conf"):
        subprocess.run(["mount", "--bind", FOLDER / name, f"/etc/{name}"], check=True)
    servers = [
        socketserver.UDPServer(("127.0.0.1", 53), Dns),
        *(Server(port, Web) for port in (80, 8080)),
        *(Server(port, Web, "server") for port in (443, 8443)),
        Server(9443, Web, "impostor"),
        Server(5432, Echo),
        Server(22, Greeter),
        Server(3128, Proxy),
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    line = socket.socket(fileno=0)
    while line.recv(1):
        with socket.socket() as made:
            socket.send_fds(line, [b"."], [made.fileno()])


main()
