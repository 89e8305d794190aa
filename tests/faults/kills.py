"""Kills a front end during a workflow, recovers as a user would, and checks the journal.

A seed fixes the workflows, and the delay and target of each kill. What is under way at that moment
is up to the machine.
"""

import contextlib
import functools
import os
import random
import signal
import threading
import time
from collections import Counter

from e2e.conftest import is_alive, workers_of
from front_ends import FRONT_ENDS, PATIENCE_SECONDS, RETRY, CutOff, Decision
from journal import SLOW_SECONDS
from shop import Shop

TARGETS = {"process": 6, "group": 2, "worker": 2}
ENDINGS = {"succeeds": 10, "refuses": 2, "slow before": 2, "slow after": 1}
# In any order, after a run's first pause. The calls of a step are concurrent.
STEPS = [["pay"], ["reserve"], ["refund", "pay", "refund"], ["pay", "reserve"]]
# The mean time to a run's first kill is this part of what a quick workflow takes, left alone.
KILL_INTERVAL = 0.25
# With each kill. Or most would come while a front end that is slow to recover does that.
INTERVAL_GROWTH = 1.2
# So that a workflow ends, however slow the machine becomes.
MAX_KILLS_OF_A_RUN = 12
MAX_ATTEMPTS_OF_A_RUN = 100
# `cordon serve` and `cordon mcp` give up on a run whose worker dies three times in a row.
MAX_WORKER_KILLS_OF_A_RUN = 2


def choose(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


class Kill(threading.Timer):
    """One kill, which comes after its delay unless the attempt has ended by then."""

    def __init__(self, front_end, journal, target, delay):
        super().__init__(delay, self.send)
        self.front_end, self.journal, self.target = front_end, journal, target
        self.victim, self.has_hit = None, False

    def send(self):
        process = self.front_end.process
        if not process or process.returncode is not None or not is_alive(process.pid):
            return
        pids = {"process": [process.pid], "group": [-process.pid]}.get(self.target)
        for pid in pids or filter(is_alive, workers_of(process.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self.victim = process
        if self.victim:
            self.journal.note("kill")

    def __enter__(self):
        self.start()

    def __exit__(self, *_):
        self.cancel()
        self.join()
        if self.victim and self.target != "worker":
            self.has_hit = self.victim.wait(PATIENCE_SECONDS) == -signal.SIGKILL
        else:
            self.has_hit = bool(self.victim)


class KillOnceBegun(Kill):
    """One that comes as soon as a tool has begun, in an attempt that reaches one."""

    def __init__(self, front_end, journal, target, id):
        super().__init__(front_end, journal, target, 0)
        self.id = id

    def send(self):
        while not self.journal.entries("begin", self.id):
            if self.finished.wait(0.002):
                return
        super().send()


class Workflow:
    def __init__(self, name, steps, choose_ending):
        self.functions, lines = {}, []
        for step in steps:
            calls = []
            for function in step:
                id = f"{name}.{len(self.functions)}"
                self.functions[id] = function
                calls.append(f"retry(tools.{function}, '{id}', '{choose_ending()}')")
            lines.append(f"receipts.push(...(await Promise.all([{', '.join(calls)}])));")
        self.source = "\n".join([RETRY, "const receipts = [];", *lines, "return receipts;"])
        self.value = None

    def check(self, entries):
        assert len(self.value) == len(self.functions), self.value
        for (id, function), receipt in zip(self.functions.items(), self.value, strict=True):
            check_call(function, receipt, [entry for entry in entries if entry.id == id])


def check_call(function, receipt, entries):
    story = "".join(f"\n  {' '.join(entry)}" for entry in entries)
    events = [entry.event for entry in entries]
    effects = [entry for entry in entries if entry.event == "effect"]
    assert effects, f"an effect is missing:{story}"
    count = len({effect.key for effect in effects} if function == "reserve" else effects)
    assert count == 1, f"an effect was repeated:{story}"
    assert receipt in [it.receipt for it in effects], f"the script got {receipt}:{story}"
    if function == "refund":
        assert "approved" in events[: events.index("begin")], f"it began without approval:{story}"

    # Once the person has been asked, only a try that began after their decision may have an effect.
    may_work, begun = True, set()
    for entry in entries:
        if entry.event in ("asked", "repeated"):
            may_work, begun = entry.event == "repeated", set()
        elif entry.event == "begin" and may_work:
            begun.add(entry.receipt)
        elif entry.event == "effect":
            assert entry.receipt in begun, f"an effect came after the person was asked:{story}"


def is_mid_call(entries):
    """Whether a tool was at work when the kill came, by the entries of that attempt."""
    at_work = set()
    for entry in entries:
        if entry.event == "kill":
            break
        if entry.event == "begin":
            at_work.add(entry.receipt)
        elif entry.event == "end":
            at_work.discard(entry.receipt)
    return bool(at_work)


class Trial:
    """One front end and one kind of tool, with one store, through many workflows."""

    def __init__(self, front_end, shop, seed):
        self.front_end, self.shop, self.journal = front_end, shop, shop.journal
        self.seed, self.figures, self.workflows = seed, Counter(), []
        self.seconds_at_work = self.interval = 0
        self.has_dying_spares = False

    def choose_steps(self, rng):
        opening = [["pay"], ["refund"]] if self.front_end.records_first_call else [["refund"]]
        steps = opening + rng.sample(STEPS, len(STEPS))
        if self.front_end.has_idempotent_tools:
            return steps
        return [["pay" if it == "reserve" else it for it in step] for step in steps]

    def decide(self, question):
        """The person approves each refund, and looks in the journal for each unknown outcome."""
        if question.kind == "approval":
            self.journal.note("approved", question.order)
            return Decision(question.id, "approve")
        assert question.kind == "unknown-outcome", question
        effects = self.shop.effects(question.order)
        self.journal.note("asked", question.order)
        self.unknown_outcomes.add(question.id)
        if effects:
            return Decision(question.id, "resolve", {"receipt": effects[0].receipt})
        if self.front_end.asks_inside_the_call:
            self.journal.note("approved", question.order)
        self.journal.note("repeated", question.order)
        self.repeats.add(question.id)
        return Decision(question.id, "approve")

    def no_kill(self, kills):
        return Kill(self.front_end, self.journal, "process", delay=None)

    def random_kill(self, rng, max_kills, kills):
        if kills.total() == max_kills:
            return self.no_kill(kills)
        target = choose(rng, TARGETS)
        if target == "worker" and kills["worker"] == MAX_WORKER_KILLS_OF_A_RUN:
            target = "process"
        delay = rng.expovariate(1) * self.interval * INTERVAL_GROWTH ** kills.total()
        return Kill(self.front_end, self.journal, target, delay)

    def attempt(self, decisions, kill):
        """Gives the run's state, or None if it was cut off."""
        first_entry, started = len(self.journal.entries()), time.monotonic()
        try:
            with kill:
                state = self.front_end.advance(decisions)
        except CutOff:
            assert kill.has_hit or self.has_dying_spares, "it was cut off, but not by a kill"
            state = None
        self.has_dying_spares = kill.has_hit and kill.target == "worker"
        self.seconds_at_work += time.monotonic() - started
        if kill.has_hit:
            self.figures["mid-call"] += is_mid_call(self.journal.entries()[first_entry:])
        return state

    def finish(self, workflow, rng, plan_kill):
        """`plan_kill` is given the run's kills so far, by target, and gives the next attempt's."""
        self.workflows.append(workflow)
        self.front_end.begin(workflow.source)
        self.unknown_outcomes, self.repeats = set(), set()
        kills, decisions = Counter(), []
        for _ in range(MAX_ATTEMPTS_OF_A_RUN):
            self.front_end.prepare()
            kill = plan_kill(kills)
            state = self.attempt(decisions, kill)
            kills[kill.target] += kill.has_hit
            if state and not state.questions:
                break
            if state:
                decisions = [self.decide(question) for question in state.questions]
            elif rng.random() < 0.5:
                # Some people send the same again, and some only ask for the run to go on.
                decisions = []
        else:
            raise AssertionError(f"the run does not end: {state}")
        workflow.value = state.value
        self.figures.update(kills, kills=kills.total(), runs=1)
        self.figures.update(unknown=len(self.unknown_outcomes), repeats=len(self.repeats))

    def measure_interval(self):
        """By the second workflow, since the first also makes the store."""
        rng = random.Random(self.seed)
        for name in ("first", "second"):
            self.seconds_at_work = 0
            workflow = Workflow(name, self.choose_steps(rng), lambda: "succeeds")
            self.finish(workflow, rng, self.no_kill)
        self.interval = KILL_INTERVAL * self.seconds_at_work
        assert not self.figures["unknown"], "an outcome was unknown, though nothing was killed"
        self.figures.clear()

    def kill_during_a_workflow(self, max_kills):
        name = len(self.workflows)
        rng = random.Random(f"{self.seed} {name}")
        workflow = Workflow(name, self.choose_steps(rng), lambda: choose(rng, ENDINGS))
        max_kills = min(max_kills, MAX_KILLS_OF_A_RUN)
        self.finish(workflow, rng, functools.partial(self.random_kill, rng, max_kills))

    def kill_during_a_slow_call(self, target):
        workflow = Workflow(len(self.workflows), [["refund"]], lambda: "slow before")
        (id,) = workflow.functions

        def plan_kill(kills):
            if self.journal.entries("begin", id):
                return self.no_kill(kills)
            return KillOnceBegun(self.front_end, self.journal, target, id)

        self.finish(workflow, random.Random(self.seed), plan_kill)

    def check(self):
        # A tool that has outlived its run gets the time to show it.
        time.sleep(2 * SLOW_SECONDS)
        entries = self.journal.entries()
        for workflow in self.workflows:
            workflow.check(entries)


@contextlib.contextmanager
def checked_trial(name, kind, folder, seed):
    """Raises AssertionError for a broken promise."""
    with Shop(kind, folder) as shop, FRONT_ENDS[name](folder) as front_end:
        trial = Trial(front_end, shop, f"{seed} {name} {kind}")
        yield trial
        trial.check()


def kill_at_random(name, kind, folder, seed, kill_count):
    """Gives the figures of that many kills that hit."""
    with checked_trial(name, kind, folder, seed) as trial:
        trial.measure_interval()
        while trial.figures["kills"] < kill_count:
            trial.kill_during_a_workflow(kill_count - trial.figures["kills"])
    return trial.figures


COLUMNS = {
    "kills": "kills",
    "process": "process",
    "group": "group",
    "worker": "worker",
    "mid-call": "mid-call",
    "unknown": "unknown outcomes",
    "repeats": "repeats by the person",
    "runs": "runs",
}


def table(figures_by_name):
    rows = figures_by_name | {"all": sum(figures_by_name.values(), Counter())}
    lines = [" " * 10 + "  ".join(COLUMNS.values())]
    for name, figures in rows.items():
        cells = (f"{figures[key]:{len(title)}}" for key, title in COLUMNS.items())
        lines.append(f"{name:10}" + "  ".join(cells))
    return "\n".join(lines)
