"""Each way to use Cordon, with no option set, behind one interface.

    prepare()           starts the front end's process, unless it lives
    begin(source)       makes that script the one under way
    advance(decisions)  takes it to its next pause or its end, and gives a State

If a process is killed, advance() raises CutOff. The next one recovers as the docs tell a user to.
"""

import contextlib
import http.client
import json
import os
import select
import shutil
import subprocess
import sys
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from e2e.conftest import ROOT, Cordon
from serving import Server
from speaking_mcp import STATELESS, PipeClient

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("CORDON_TEST_BUILD", ROOT / "build")).resolve()
TOOLS = ("--tools", "tools.json")
TOOLS_FILE_KINDS = ("command", "http", "mcp-stdio", "mcp-http")
PATIENCE_SECONDS = 120


class CutOff(Exception):
    """The front end's process, or its worker, has died."""


@dataclass
class Question:
    id: str
    kind: str
    order: str


@dataclass
class Decision:
    id: str
    verb: str
    value: object = None


@dataclass
class State:
    """The run has completed if it has no questions."""

    questions: list = field(default_factory=list)
    value: object = None


def check_worker(answer):
    """It may have died at work or during its start. The server keeps the second to its log."""
    text = json.dumps(answer)
    if any(words in text for words in ("The worker died", "No such process", "its log says why")):
        raise CutOff(text)


def state_of(result, calls, kind_key):
    check_worker(result.get("error"))
    assert result["status"] == "completed" or calls, result
    questions = [Question(it["id"], it[kind_key], it["arguments"][0]["id"]) for it in calls]
    return State(questions, result.get("value"))


def read_json(process):
    """It does not wait for the end of the pipe, which would give leftover processes time to go."""
    assert select.select([process.stdout], [], [], PATIENCE_SECONDS)[0], "it has hung"
    line = process.stdout.readline()
    if not line.endswith("\n"):
        raise CutOff
    return json.loads(line)


class DetachedCordon(Cordon):
    """Each command leads a process group, which a test may kill."""

    def start(self, *words, **options):
        return super().start(*words, start_new_session=True, **options)


class FrontEnd(contextlib.ExitStack):
    kinds = TOOLS_FILE_KINDS
    # Otherwise a run is recorded only from its first pause.
    records_first_call = False
    has_idempotent_tools = True
    # Then a kill can make a call an unknown outcome before it has asked for approval.
    asks_inside_the_call = False

    def __init__(self, folder):
        super().__init__()
        self.folder, self.process = folder, None
        self.cordon = DetachedCordon(BUILD, folder)
        self.cordon.env["CORDON_ACCEL"] = "tcg"
        self.log = self.enter_context((folder / "stderr.log").open("a"))
        self.callback(self.stop)

    def prepare(self):
        if not self.process or self.process.poll() is not None:
            self.stop()
            self.start()

    def start(self):
        pass

    def stop(self):
        if self.process:
            with contextlib.suppress(BrokenPipeError), self.process:
                self.process.kill()

    def begin(self, source):
        self.source, self.handle, self.has_begun = source, None, False

    def advance(self, decisions):
        if self.has_begun and not self.handle:
            self.handle = self.find_handle()
        self.has_begun = True
        return self.attempt(decisions)

    def listing(self, *words):
        done = self.cordon(*words, "--json")
        assert done.returncode == 0, done
        return json.loads(done.stdout)[words[0]]


class WithTokens(FrontEnd):
    def find_handle(self):
        """A run that is not listed has had no effect, and is begun again."""
        runs = self.listing("runs")
        assert len(runs) <= 1, runs
        return runs[0]["continuation"] if runs else None

    def attempt(self, decisions):
        result = self.resume(decisions) if self.handle else self.run()
        self.handle = result.get("continuation", self.handle)
        return state_of(result, result.get("interruptions", []), "kind")


class Cli(WithTokens):
    records_first_call = True

    def command(self, *words):
        self.stop()
        self.process = self.cordon.start(*words, *TOOLS, "--json", stderr=self.log)
        result = read_json(self.process)
        self.process.wait(PATIENCE_SECONDS)
        return result

    def run(self):
        return self.command("run", "-e", self.source)

    def resume(self, decisions):
        flags = []
        for it in decisions:
            value = f"={json.dumps(it.value)}" if it.verb == "resolve" else ""
            flags += [f"--{it.verb}", it.id + value]
        return self.command("resume", self.handle, *flags)


class Application(WithTokens):
    """A program in hosts/. It prints a line once it is ready. Then it answers each line of JSON,
    which has `source`, or `continuation` and `decisions`, with one like `cordon run --json`'s."""

    kinds = ("function",)

    def start(self):
        self.process = subprocess.Popen(
            self.words,
            cwd=self.folder,
            env=self.cordon.env | {"PYTHONPATH": f"{BUILD}/stage/python:{HERE}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            start_new_session=True,
        )
        read_json(self.process)

    def ask(self, **request):
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.process.stdin, flush=True)
        return read_json(self.process)

    def run(self):
        return self.ask(source=self.source)

    def resume(self, decisions):
        return self.ask(continuation=self.handle, decisions=[asdict(it) for it in decisions])


class C(Application):
    words = (BUILD / "fault-host",)


class Python(Application):
    words = (sys.executable, "-S", HERE / "hosts/host.py")


class AsyncPython(Application):
    words = (*Python.words, "--async")


class Node(Application):
    words = (ROOT / ".deps/node/bin/node", "node.mjs")

    def __init__(self, folder):
        super().__init__(folder)
        for module in HERE.glob("hosts/*.mjs"):
            shutil.copy(module, folder)
        modules = folder / "node_modules"
        (modules / "@cordon").mkdir(parents=True)
        (modules / "@cordon/sdk").symlink_to(BUILD / "stage/node")
        (modules / "ai").symlink_to(ROOT / ".deps/clients/node_modules/ai")


class CodeMode(Node):
    """The test keeps the messages, as a browser does, and after a crash sends the same again."""

    words = (ROOT / ".deps/node22/bin/node", "code-mode.mjs")
    has_idempotent_tools = False
    asks_inside_the_call = True

    def begin(self, source):
        self.source, self.messages = source, [{"role": "user", "content": "Go."}]
        self.request = None

    def respond(self, decisions):
        def answer(decision):
            if decision.verb == "resolve":
                return {"result": decision.value}
            return decision.verb == "approve" and {"approved": True, "repeat": True}

        response = {
            "type": "tool-approval-response",
            "approvalId": self.request["approvalId"],
            "approved": True,
            "reason": json.dumps([answer(decision) for decision in decisions]),
        }
        self.messages.append({"role": "tool", "content": [response]})
        self.request = None

    def advance(self, decisions):
        if self.request:
            self.respond(decisions)
        turn = self.ask(source=self.source, messages=self.messages)
        check_worker(turn["messages"])
        self.messages, self.request = turn["messages"], turn.get("request")
        if not self.request:
            return state_of(turn["output"], [], "kind")
        calls = enumerate(self.request["toolCall"]["input"]["resume"]["calls"])
        id = self.request["approvalId"]
        return State(
            [
                Question(f"{id} {at}", call.get("kind", "approval"), call["input"]["id"])
                for at, call in calls
            ]
        )


class Served(FrontEnd):
    records_first_call = True
    server = None

    def start(self):
        if self.server:
            self.server.start()
        else:
            self.server = Server(self.cordon, *TOOLS)
        self.process = self.server.process
        self.agent_key, self.approver_key = self.server.key(), self.server.key("approver")

    def begin(self, source):
        self.source, self.idempotency_key = source, str(uuid.uuid4())

    def post(self, path, body, **options):
        try:
            with self.server.open("POST", path, body, **options) as response:
                return response.status, json.load(response)
        except (ConnectionError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise CutOff from error

    def advance(self, decisions):
        for it in decisions:
            verb = "deny" if it.verb == "deny" else "approve"
            body = {"value": it.value} if it.verb == "resolve" else {}
            status, answer = self.post(f"/v1/approvals/{it.id}/{verb}", body, key=self.approver_key)
            assert status in (200, 409), answer
        # The same key and body give the same run, once it has paused or ended.
        headers = {"Idempotency-Key": self.idempotency_key}
        order = {"source": self.source}
        status, run = self.post("/v1/runs", order, key=self.agent_key, headers=headers)
        assert status in (200, 201), run
        if run["status"] == "failed" and not run["calls"]:
            self.begin(self.source)
        return state_of(run, run["approvals"], "reason")


class Mcp(FrontEnd):
    """The person dismisses each form, and decides in the inbox, where a result can be given."""

    def start(self):
        self.client = PipeClient(
            self.cordon, *TOOLS, version=STATELESS, answer=lambda form: {"action": "cancel"}
        )
        self.process = self.client.process
        self.client.tools()

    def waiting(self):
        return self.listing("approvals", "ls")

    def find_handle(self):
        return next((approval["runId"] for approval in self.waiting()), None)

    def decide(self, decision):
        verb = "deny" if decision.verb == "deny" else "approve"
        value = ("--value", json.dumps(decision.value)) if decision.verb == "resolve" else ()
        done = self.cordon("approvals", verb, decision.id, *value)
        assert done.returncode == 0, done

    def attempt(self, decisions):
        open_ids = [approval["id"] for approval in self.waiting()] if decisions else []
        for decision in decisions:
            if decision.id in open_ids:
                self.decide(decision)
        try:
            if self.handle:
                result = self.client.poll({"handle": self.handle})
            else:
                result = self.client.run(self.source)
        except (BrokenPipeError, json.JSONDecodeError) as error:
            raise CutOff from error
        self.handle = result.get("handle", self.handle)
        return state_of(result, self.waiting() if "approvals" in result else [], "reason")


FRONT_ENDS = {
    "cli": Cli,
    "c": C,
    "node": Node,
    "python": Python,
    "asyncio": AsyncPython,
    "code-mode": CodeMode,
    "server": Served,
    "mcp": Mcp,
}
PAIRS = [(name, kind) for name, front_end in FRONT_ENDS.items() for kind in front_end.kinds]

# As models write it. It comes before each script.
RETRY = """
async function retry(call, id, ending) {
  for (let attempt = 0; attempt < 3; attempt++) {
    try {
      return (await call({ id, ending })).receipt;
    } catch {}
  }
  return "gave up";
}
"""
