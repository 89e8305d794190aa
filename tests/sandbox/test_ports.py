import random
import socket
import threading
import urllib.request
from pathlib import Path

import pytest
from conftest import MIB, wait_for

# It answers only after the end of its input, so both half-closes have to cross.
MIRROR = """python3 -c '
import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=int(sys.argv[3]))
print("listening", flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read()[::-1])' """


def publish_mirror(box, address, port, family):
    command = box.sh(f"{MIRROR} {address} {port} {family:d}", "--detach")
    wait_for(lambda: box.do("logs", command))
    host, _, published = box.do("publish", f"0:{port}").partition(":")
    return host, int(published)


def mirror(address, data):
    with socket.create_connection(address, timeout=120) as peer:
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        with peer.makefile("rb") as replies:
            return replies.read()


def test_bytes_cross_both_ways_and_only_on_loopback(box):
    address = publish_mirror(box, "127.0.0.1", 80, socket.AF_INET)
    data = random.Random(2).randbytes(5 * MIB)
    assert mirror(address, data) == data[::-1]

    results = {}
    visitors = [
        threading.Thread(target=lambda n=n: results.update({n: mirror(address, b"ab" * n)}))
        for n in range(20)
    ]
    for visitor in visitors:
        visitor.start()
    for visitor in visitors:
        visitor.join()
    assert results == {n: b"ba" * n for n in range(20)}

    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in sockets if row[3] == "0A"]
    assert [a for a in listening if a.endswith(f":{address[1]:04X}")] == [
        f"0100007F:{address[1]:04X}"
    ]
    assert "already in use" in box.cordon.refusal("sandbox", "publish", "box", f"{address[1]}:81")
    assert box.do("publish", f"{address[1]}:80") == f"127.0.0.1:{address[1]}"


def test_a_server_that_listens_only_on_ipv6(box):
    assert mirror(publish_mirror(box, "::1", 3000, socket.AF_INET6), b"abc") == b"cba"


def test_a_port_that_nothing_listens_on_resets(box):
    host, _, port = box.do("publish", "0:9").partition(":")
    with pytest.raises(ConnectionResetError), socket.create_connection((host, int(port))) as peer:
        peer.recv(1)


@pytest.mark.parametrize("text", ["0", "65536", "http", "1:2:3", "0.0.0.0:80", ":80", ""])
def test_what_is_not_a_port(box, text):
    assert "is not PORT" in box.cordon.refusal("sandbox", "publish", "box", text, code=2)


def test_exec_publishes_for_as_long_as_it_runs(cordon):
    (cordon.folder / "index.html").write_text("served")
    flags = ("--publish", "0:8000", "--copy", "index.html:.")
    with cordon.start("exec", *flags, "python3", "-um", "http.server") as process:
        process.stderr.readline()
        address = process.stderr.readline().decode().split()[-1]
        assert b"Serving" in process.stdout.readline()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}/") as page:
            assert page.read() == b"served"
        process.terminate()
    assert process.returncode == 143 and cordon.leftovers() == []
