#!/usr/bin/python3 -IS
"""Installed as `bwrap`, it adds to the real jail only what the stand-in needs to become QEMU."""

import os
import socket
import sys

words = sys.argv[1:]
if "--api-sock" in words:
    ends = socket.socketpair()
    # What QEMU takes for a file of any size. The stand-in maps other memory in its place.
    memory = os.open("/dev/zero", os.O_RDWR)
    # As stand_in.h numbers them.
    for number, fd in enumerate([*(end.fileno() for end in ends), memory], 100):
        os.dup2(fd, number)
    shown = ["/usr/bin/qemu-system-x86_64", "/usr/share/qemu", "/usr/share/seabios"]
    words[:0] = [word for path in shown for word in ("--ro-bind", path, path)]
    words[:0] = ["--ro-bind", f"{os.path.dirname(__file__)}/vsock-device.so", "/vsock-device.so"]
os.execve("/usr/bin/bwrap", ["bwrap", *words], {})
