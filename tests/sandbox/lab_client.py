"""Runs in a guest, and makes the socket calls that a test sends it as lines of JSON.

Starting a program there for each request would take many times as long.
"""

import json
import socket
import ssl
import sys

context = ssl.create_default_context()
context.load_verify_locations("/workspace/lab-authority.pem")
context.check_hostname = False
sockets = []


def resolve(name):
    return socket.getaddrinfo(name.encode("latin-1"), 0, socket.AF_INET)[0][4][0]


def connect(host, port):
    sockets.append(socket.create_connection((host, port), timeout=60))
    sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return len(sockets) - 1


def start_tls(index, name):
    sockets[index] = context.wrap_socket(sockets[index], server_hostname=name)
    return sockets[index].getpeercert()["issuer"][0][0][1]


def send(index, text, times=1):
    sockets[index].sendall(text.encode("latin-1") * times)


def receive(index):
    return sockets[index].recv(1 << 16).decode("latin-1")


def count(index):
    """Reads to the end, which may be a reset."""
    total = 0
    try:
        while data := sockets[index].recv(1 << 18):
            total += len(data)
    except ConnectionResetError:
        return [total, "reset"]
    return [total, "end"]


def end(index):
    sockets[index].shutdown(socket.SHUT_WR)


def close_all():
    while sockets:
        sockets.pop().close()


def close(index):
    sockets[index].close()


def datagram(host, port, text):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.settimeout(60)
        sender.connect((host, port))
        sender.send(text.encode("latin-1"))
        return sender.recv(4096).decode("latin-1")


for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        print(json.dumps({"value": globals()[name](*arguments)}), flush=True)
    except OSError as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), flush=True)
