"""The tools' own record of what they did. Cordon never sees it.

Every tool takes {id, ending}, and appends lines of EVENT ID RECEIPT KEY to the file `journal`:
"begin", "effect" and "end". The receipt names that one try, and is the tool's result. The ending
applies only to the first try that an id has, so a repeat succeeds and leaves a second effect.

Each kind of tool knows these endings, beside its own:

    succeeds     has its effect and answers
    refuses      says that it has failed, and has no effect
    slow before  takes its time before the effect, in a child process if it can have one
    slow after   takes its time after the effect

The person and the killer note what they do in the same file, which puts all events in one order.
"""

import os
import time
from collections import namedtuple

SLOW_SECONDS = 0.15

Entry = namedtuple("Entry", "event id receipt key")


class Journal:
    def __init__(self, folder):
        self.folder, self.path = folder, f"{folder}/journal"

    def note(self, event, id="-", receipt="-", key="-"):
        with open(self.path, "a") as file:
            file.write(f"{event} {id} {receipt} {key}\n")

    def entries(self, event=None, id=None):
        with open(self.path) as file:
            entries = [Entry(*line.split()) for line in file if line.endswith("\n")]
        return [it for it in entries if event in (None, it.event) and id in (None, it.id)]

    def is_first_try(self, id):
        try:
            os.mkdir(f"{self.folder}/tried/{id}")
        except FileExistsError:
            return False
        return True

    def pay(self, order, key, in_child=False):
        """The work of each tool in Python. Gives the ending that applies, and the result."""
        id, receipt = order["id"], os.urandom(4).hex()
        ending = order["ending"] if self.is_first_try(id) else "succeeds"
        self.note("begin", id, receipt, key)
        if ending == "slow before" and in_child:
            work = f"sleep {SLOW_SECONDS}; echo effect {id} {receipt} {key} >>journal"
            os.system(f"setsid --wait sh -c '{work}'")
        elif ending != "refuses":
            time.sleep(SLOW_SECONDS if ending == "slow before" else 0)
            self.note("effect", id, receipt, key)
            time.sleep(SLOW_SECONDS if ending == "slow after" else 0)
        self.note("end", id, receipt, key)
        return ending, {"receipt": receipt}
