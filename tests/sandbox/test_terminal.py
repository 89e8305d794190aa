import fcntl
import os
import select
import struct
import termios

import pytest


class Terminal:
    def __init__(self, cordon, *words):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.before = termios.tcgetattr(self.slave)
        self.process = cordon.start(
            *words,
            env={"TERM": "vt100"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.unread = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before


@pytest.fixture
def terminal(box):
    opened = []

    def open_terminal(*words):
        opened.append(Terminal(box.cordon, *words))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.master)
        os.close(each.slave)


def test_a_shell_has_a_real_terminal(terminal):
    shell = terminal("sandbox", "shell", "box")
    shell.expect("$ ")
    shell.type("echo $(tty) $TERM $(stty size) $(id -un).\r")
    shell.expect("/dev/pts/0 vt100 30 100 sandbox.")

    shell.resize(41, 133)
    shell.type("until [ \"$(stty size)\" = '41 133' ]; do sleep 0.1; done; echo re$'s'ized\r")
    shell.expect("resized")

    shell.type("sh -c 'echo asl\"\"eep; exec sleep 600'\r")
    shell.expect("asleep")
    shell.type("\x03")
    shell.expect("$ ")
    shell.type("printf '\\033[1m%s\\n' $?; exit 5\r")
    shell.expect("\x1b[1m130")
    assert shell.process.wait() == 5
    assert termios.tcgetattr(shell.slave) == shell.before


def test_a_missing_shell_is_named(terminal, box):
    box.sh("echo 'lost:x:1234:1234::/:/no/such/shell' >>/etc/passwd", "--user", "root")
    shell = terminal("sandbox", "shell", "box", "--user", "lost")
    shell.expect("cannot run /no/such/shell: No such file or directory")
    assert shell.process.wait() == 127


def test_without_one_a_guest_cannot_steer_the_terminal(terminal, box):
    script = r"printf 'a\033]52;c;eA==\a\r\303'; sleep 0.2; printf '\251\342\200\256z.'"
    shown = terminal(*box.words(script)).expect("z.")
    assert shown.decode() == "a\\u{1b}]52;c;eA==\\u{7}\ré\\u{202e}"
    assert box(script).stdout.decode() == "a\x1b]52;c;eA==\a\ré\u202ez."


def test_listings_show_a_command_as_text(box):
    box.sh(": \x1b[2J\n")
    assert ": \\u{1b}[2J\\u{a}" in box.do("ps")
    assert "\x1b" not in box.do("ps", "--json")
