"""Finds the examples in the manual's Markdown, and runs them as a reader would.

The examples of one page run from top to bottom in one Bash. It has an empty folder, a state folder
of its own, and a network namespace with only loopback. A block's language says what is done:

    sh                  Run it. Every command must succeed.
    console             Run each `$ command`, and compare its stdout and stderr with the lines
                        below it. A command may fail only if it shows some output.
    js, ts, python, c   Run it as a program, which must succeed.
    text                Compare it with what the block before it printed.
    json                Load it, if it is a tools file, a policy or an MCP client's settings.

A comment on the line above a block, `<!-- test: WORDS -->`, changes that:

    file NAME           Save the block under that name. A later example must use it.
    output              Treat it as `text`, whatever its language. JSON may be laid out freely.
    policy              It is a network policy, which must load. So must a file *policy.json.
    guest               It boots a guest, so tests/sandbox runs it in place of tests/e2e.
    retry               Repeat its commands until their output matches, as a person is slower.
    skip: REASON        Do not run it.

A comment of several lines that starts with `<!-- test: setup` is an `sh` block that readers do not
see. It can use $CHECKOUT, and $MOCK_MODEL for Node's --import.

In expected output, `…` stands for any text, and a line of only `…` for any lines. A token or a
long hexadecimal id stands for any other, and later commands get the real one in its place.
"""

import contextlib
import dataclasses
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PAGES = [
    "README.md",
    "SECURITY.md",
    "sdk/node/README.md",
    "sdk/python/README.md",
    *sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md")),
]
TIMEOUT_SECONDS = 180

BLOCK = re.compile(
    r"^<!-- test: setup(?P<setup_words>[^\n]*)\n(?P<setup>.*?)^-->$"
    r"|^(?:<!-- test: (?P<words>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.M | re.S,
)
WORDS = re.compile(r"(?:(?:file (?P<file>\S+)|output|policy|guest|retry)(?: |$))*|skip: \S+ .+")
VARYING = r"cd[hk]1_[\w-]{20,}|(?<![0-9a-f])(?=[0-9]*[a-f])[0-9a-f]{16,}"
# Only a host without KVM prints this.
EMULATION_NOTICE = re.compile(r"^cordon: using software emulation.*\n", re.M)
PROGRAMS = {
    "js": ("example.mjs", "node --no-warnings example.mjs"),
    "ts": (
        "example.mts",
        "esbuild example.mts --target=node22 --log-level=warning --outfile=example.mjs\n"
        "node --no-warnings example.mjs",
    ),
    "python": ("example.py", "python3 -W ignore example.py"),
    "c": (
        "example.c",
        "cc -Wall -Werror example.c $(pkg-config --cflags --libs cordon) -o example\n./example",
    ),
}


@dataclasses.dataclass
class Block:
    place: str
    language: str
    text: str
    words: str

    def has(self, word):
        return word in self.words.split()

    @property
    def file(self):
        return WORDS.fullmatch(self.words)["file"]

    @property
    def kind(self):
        """What is done with it, or None if nothing would be."""
        if not WORDS.fullmatch(self.words):
            return None
        if self.words.startswith("skip:"):
            return "skip"
        if self.has("output") or (self.language == "text" and not self.file):
            return "output"
        if self.language == "json" and (kind := self.kind_of_json()):
            return kind
        if self.file:
            return "file"
        if self.language in PROGRAMS:
            return "program"
        return self.language if self.language in ("sh", "console") else None

    def kind_of_json(self):
        if self.has("policy") or (self.file or "").endswith("policy.json"):
            return "policy"
        if re.match(r'{\s*"mcpServers":\s*{\s*"cordon"', self.text):
            return "client"
        return "tools" if re.match(r'{\s*"(tools|mcpServers)"', self.text) else None


def blocks_of(page):
    text = (ROOT / page).read_text()
    blocks = []
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        if found["setup"] is None:
            parts = (found["language"], found["text"], found["words"] or "")
        else:
            parts = ("sh", found["setup"], found["setup_words"].strip())
        blocks.append(Block(f"{page}:{line}", *parts))
    return blocks


def commands_of(transcript):
    """Each command of a console block, with its output. A backslash continues a command."""
    assert transcript.startswith("$ "), transcript
    return re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", transcript, re.M)


def match_output(shown, printed):
    """Gives the real value of each id that is shown, or None if the output is not as shown."""
    ids, pattern = [], ""
    for part in re.split(f"(?m)(^…\n|…|{VARYING})", shown):
        if part == "…\n":
            pattern += r"(?:.*\n)*?"
        elif part == "…":
            pattern += ".*?"
        elif re.fullmatch(VARYING, part):
            ids.append(part)
            pattern += rf"([\w-]{{{len(part)}}})"
        else:
            pattern += re.escape(part)
    printed += "\n" if printed and not printed.endswith("\n") else ""
    found = re.fullmatch(pattern, printed)
    return dict(zip(ids, found.groups(), strict=True)) if found else None


def compact(text):
    """JSON without the layout that a page gives it."""
    return re.sub(r'("(?:\\.|[^"\\])*")|\s+', lambda found: found[1] or "", text) + "\n"


def install(folder, system_path="/usr/bin:/bin"):
    """Lays out the packages, and gives their variables. Other tests replace build/stage."""
    modules = folder / "node_modules"
    node, python = modules / "@cordon/sdk", folder / "python/cordon"
    (node / "native").mkdir(parents=True)
    for client in (ROOT / ".deps/clients/node_modules").iterdir():
        (modules / client.name).symlink_to(client)
    dists = (ROOT / "sdk/node/dist", BUILD / "stage/node/dist")
    shutil.copytree(next(dist for dist in dists if dist.exists()), node / "dist")
    shutil.copytree(ROOT / "sdk/node/test/ai", folder / "mock-model")
    shutil.copy(ROOT / "sdk/node/package.json", node)
    shutil.copytree(ROOT / "sdk/python/src/cordon", python)
    shutil.copy(BUILD / "cordon.node", node / "native")
    shutil.copy(BUILD / "_native.abi3.so", python)
    for package in (node / "native", python):
        (package / "cordon-worker").symlink_to(BUILD / "cordon-worker")
    (folder / "cordon.pc").write_text(
        "Name: cordon\nDescription: This build\nVersion: 0\n"
        f"Cflags: -I{ROOT}/include\nLibs: -L{BUILD} -Wl,-rpath,{BUILD} -lcordon\n"
    )
    programs = (
        BUILD,
        Path(sys.executable).parent,
        ROOT / ".deps/node22/bin",
        ROOT / ".deps/npm/node_modules/.bin",
    )
    return {
        "PATH": ":".join([*map(str, programs), system_path, "/usr/sbin:/sbin"]),
        "PYTHONPATH": str(python.parent),
        "PKG_CONFIG_PATH": str(folder),
        "NODE_MODULES": str(modules),
        "MOCK_MODEL": str(folder / "mock-model/provider.js"),
        "CHECKOUT": str(ROOT),
        "LANG": "C.UTF-8",
    }


class Reader:
    """Someone who types a page's examples into a shell."""

    def __init__(self, folder, env):
        self.folder, self.steps = folder, folder / "steps"
        self.ids, self.count, self.printed = {}, 0, None
        self.steps.mkdir()
        (folder / "work").mkdir()
        (folder / "node_modules").symlink_to(env["NODE_MODULES"])
        is_root = os.geteuid() == 0
        as_user = [] if is_root else ["--map-current-user", "--keep-caps"]
        drop = "" if is_root else "setpriv --ambient-caps=-all --inh-caps=-all"
        self.shell = subprocess.Popen(
            ["unshare", "--net", *as_user, "sh", "-c", f"ip link set lo up && exec {drop} bash"],
            cwd=folder / "work",
            env={"HOME": str(folder), "CORDON_HOME": str(folder / "home")} | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def close(self):
        """Stops what the page left in the background."""
        try:
            self.type("for job in $(jobs -p); do kill $job; done; wait")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.shell.pid, signal.SIGKILL)
            self.shell.communicate(timeout=TIMEOUT_SECONDS)

    def step_file(self, text):
        self.count += 1
        path = self.steps / str(self.count)
        path.write_text(text)
        return path

    def type(self, commands):
        """Gives what they printed, and whether all succeeded."""
        for shown, real in self.ids.items():
            commands = commands.replace(shown, real)
        script = self.step_file(f"trap 'failed=1' ERR\n{commands}\ntrap - ERR\n")
        line = f"failed=0; . {script} </dev/null >{script}.out 2>&1 || failed=1; echo $failed\n"
        self.shell.stdin.write(line.encode())
        has_ended = select.select([self.shell.stdout], [], [], TIMEOUT_SECONDS)[0]
        printed = EMULATION_NOTICE.sub("", Path(f"{script}.out").read_text())
        assert has_ended, f"gave up waiting for:\n{commands}\n{printed}"
        return printed, self.shell.stdout.readline() == b"0\n"

    def succeed(self, block, commands):
        printed, has_succeeded = self.type(commands)
        assert has_succeeded, f"{block.place} failed:\n{printed}"
        return printed

    def save(self, name, text):
        self.type(f"cp {self.step_file(text)} {name}")

    def follow(self, blocks, with_guests):
        for block in blocks:
            if block.file:
                self.save(block.file, block.text)
            if block.kind == "output":
                self.compare(block)
                continue
            self.printed = None
            if block.has("guest") == with_guests and block.kind not in ("skip", "file", None):
                getattr(self, f"run_{block.kind}")(block)

    def compare(self, block):
        if self.printed is not None:
            shown = compact(block.text) if block.language == "json" else block.text
            found = match_output(shown, self.printed)
            assert found is not None, f"{block.place} shows:\n{shown}but got:\n{self.printed}"
            self.ids |= found

    def run_sh(self, block):
        self.printed = self.succeed(block, block.text)

    def run_program(self, block):
        name, commands = PROGRAMS[block.language]
        self.save(name, block.text)
        self.printed = self.succeed(block, commands)

    def run_console(self, block):
        for command, shown in commands_of(block.text):
            deadline = time.monotonic() + (TIMEOUT_SECONDS if block.has("retry") else 0)
            while True:
                printed, has_succeeded = self.type(command)
                found = match_output(shown, printed)
                if found is not None or time.monotonic() > deadline:
                    break
                time.sleep(0.2)
            assert found is not None, f"{block.place}: {command}shows:\n{shown}but got:\n{printed}"
            assert has_succeeded or shown, f"{block.place}: {command}failed"
            self.ids |= found

    def run_tools(self, block):
        """A server that is left out gives a warning, so nothing else may be printed."""
        self.save("checked.json", block.text)
        printed = self.succeed(block, "cordon run -e 1 --tools checked.json")
        assert printed == "1\n", f"{block.place}:\n{printed}"

    def run_policy(self, block):
        """A tenant's ceiling is read as any policy is, and needs no guest."""
        self.save("checked.json", block.text)
        names = re.findall(r'"env": "(\w+)"', block.text)
        variables = " ".join(f"{name}=a-value-for-tests" for name in names)
        self.succeed(
            block,
            f"(export CORDON_HOME={self.folder}/policies {variables}\n"
            "cordon key create --tenant checked --role agent &&\n"
            "cordon tenant set checked --policy checked.json)",
        )

    def run_client(self, block):
        """Cordon is an MCP client too. So it connects by the settings, and runs a script."""
        settings = json.loads(block.text.replace("/path/to", f"{ROOT}/examples/refunds"))
        server = settings["mcpServers"]["cordon"]
        server["autoApprove"] = ["*"]
        if "command" in server:
            server["env"] = {name: f"${{{name}}}" for name in ("CORDON_HOME", "CORDON_ACCEL")}
        self.save("checked.json", json.dumps(settings).replace("Bearer KEY", "Bearer ${KEY}"))
        script = "return (await cordon.run_script({source: `return 6 * 7`})).value"
        printed = self.succeed(block, f"cordon run --tools checked.json -e '{script}'")
        assert printed.endswith("42\n"), f"{block.place}:\n{printed}"


def follow(page, folder, env, with_guests):
    with contextlib.closing(Reader(folder, env)) as reader:
        reader.follow(blocks_of(page), with_guests)
