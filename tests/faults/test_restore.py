"""A run goes on after a backup, and the backup is then restored. No front end repeats an effect."""

import contextlib
import shutil

import pytest
from front_ends import FRONT_ENDS, RETRY, Decision
from shop import Shop

SOURCE = f"""{RETRY}
const refunded = await retry(tools.refund, "first", "succeeds");
return [refunded, await retry(tools.pay, "second", "succeeds")];"""


class History:
    """A script that has paused for the approval of its first call, and a backup of that."""

    def __init__(self, front_end, shop):
        self.front_end, self.shop = front_end, shop
        front_end.prepare()
        front_end.begin(SOURCE)
        self.state = front_end.advance([])
        assert self.asks() == [("approval", "first")]
        self.command("backup", "backup.tar")
        self.messages = list(getattr(front_end, "messages", []))
        self.request = getattr(front_end, "request", None)

    def command(self, *words):
        done = self.front_end.cordon(*words)
        assert done.returncode == 0, done

    def restore(self, *flags):
        self.front_end.stop()
        shutil.rmtree(self.front_end.folder / "home")
        self.command("restore", *flags, "backup.tar")
        self.front_end.prepare()
        # The chat goes back too, as when a person presses the same button again.
        self.front_end.messages, self.front_end.request = self.messages, self.request

    def come_back(self):
        """A browser can only answer the request that it has. The others first look at the run."""
        if self.request:
            self.decide("approve")
        else:
            self.state = self.front_end.advance([])

    def asks(self):
        return [(question.kind, question.order) for question in self.state.questions]

    def decide(self, verb, value=None):
        id = self.state.questions[0].id if self.state.questions else None
        self.state = self.front_end.advance([Decision(id, verb, value)])

    def receipts(self):
        return [it.receipt for order in ("first", "second") for it in self.shop.effects(order)]


@pytest.fixture(params=FRONT_ENDS)
def history(request, tmp_path):
    front_end_class = FRONT_ENDS[request.param]
    with contextlib.ExitStack() as stack:
        shop = stack.enter_context(Shop(front_end_class.kinds[0], tmp_path))
        yield History(stack.enter_context(front_end_class(tmp_path)), shop)


def test_what_was_done_after_the_backup_is_not_done_again(history):
    history.decide("approve")
    receipts = history.receipts()
    assert history.state.value == receipts

    history.restore()
    history.come_back()
    for order, receipt in zip(("first", "second"), receipts, strict=True):
        assert history.asks() == [("unknown-outcome", order)]
        history.decide("resolve", {"receipt": receipt})
    assert history.state.value == history.receipts() == receipts

    # A run that starts after the restore is asked only what it would be asked anyway.
    history.front_end.begin(SOURCE)
    history.state = history.front_end.advance([])
    assert history.asks() == [("approval", "first")]
    history.decide("approve")
    assert sorted(history.state.value + receipts) == sorted(history.receipts())


def test_what_was_not_done_still_needs_its_approval_and_is_done_once(history):
    history.restore()
    history.come_back()
    # To codeMode(), a person's choice to make a call is also its approval.
    approval = [] if history.front_end.asks_inside_the_call else [("approval", "first")]
    for question in [("unknown-outcome", "first"), *approval]:
        assert (history.asks(), history.receipts()) == ([question], [])
        history.decide("approve")
    assert (history.asks(), len(history.receipts())) == ([("unknown-outcome", "second")], 1)
    history.decide("approve")
    assert history.state.value == history.receipts()


@pytest.mark.parametrize("history", ["cli", "server", "mcp"], indirect=True)
def test_a_run_goes_on_unasked_if_the_original_was_not_used_again(history):
    history.restore("--unused-since")
    history.decide("approve")
    assert history.state.value == history.receipts()
