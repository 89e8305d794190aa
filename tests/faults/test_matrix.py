"""Each front end, with each kind of tool that it can have, and each way that its call can end."""

import contextlib

import pytest
from front_ends import FRONT_ENDS, PAIRS, RETRY, Decision
from shop import UNKNOWN_ENDINGS, Shop

each_pair = pytest.mark.parametrize(("name", "kind"), PAIRS)

IMPATIENT_RETRY = """const retry = async (tool, id, ending) => {
  for (const ms of [1, 20000]) {
    const timeout = new Promise((_, reject) => setTimeout(reject, ms));
    try { return (await Promise.race([tool({ id, ending }), timeout])).receipt } catch {}
  }
};"""


class Payment:
    """A script that makes one call in a retry loop."""

    def __init__(self, front_end, shop, function, ending, loop):
        self.front_end, self.shop = front_end, shop
        front_end.prepare()
        front_end.begin(f"{loop} return await retry(tools.{function}, 'order', '{ending}');")
        self.state = front_end.advance([])

    def asks(self):
        return [question.kind for question in self.state.questions]

    def decide(self, verb, value=None):
        (question,) = self.state.questions
        self.state = self.front_end.advance([Decision(question.id, verb, value)])

    def receipts(self):
        return [effect.receipt for effect in self.shop.effects("order")]

    def keys(self):
        """One for each time that the tool was reached."""
        return [entry.key for entry in self.shop.journal.entries("begin")]


@pytest.fixture
def call(name, kind, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(function, ending, loop=RETRY):
            shop = stack.enter_context(Shop(kind, tmp_path, ending))
            front_end = stack.enter_context(FRONT_ENDS[name](tmp_path))
            return Payment(front_end, shop, function, ending, loop)

        yield start


@pytest.mark.parametrize(
    ("name", "kind", "ending"),
    [(name, kind, ending) for name, kind in PAIRS for ending in UNKNOWN_ENDINGS[kind]],
)
def test_an_unknown_outcome_has_one_effect(call, ending):
    payment = call("pay", ending)
    assert len(payment.receipts()) == 1, "the effect was repeated"
    assert payment.asks() == ["unknown-outcome"]

    (receipt,) = payment.receipts()
    payment.decide("resolve", {"receipt": receipt})
    assert (payment.state.value, payment.receipts()) == (receipt, [receipt])


@each_pair
def test_a_retry_after_the_scripts_own_timeout_has_one_effect(call):
    payment = call("pay", "slow after", IMPATIENT_RETRY)
    assert payment.asks() == ["unknown-outcome"]

    (receipt,) = payment.receipts()
    payment.decide("resolve", {"receipt": receipt})
    assert (payment.state.value, payment.receipts()) == (receipt, [receipt])


@each_pair
def test_a_person_who_repeats_it_gets_one_more(call, kind):
    payment = call("pay", UNKNOWN_ENDINGS[kind][0])
    payment.decide("approve")
    assert payment.receipts()[1:] == [payment.state.value]
    first, second = payment.keys()
    assert first == second


@each_pair
def test_a_person_who_denies_it_is_asked_before_the_loop_tries_again(call, kind):
    payment = call("pay", UNKNOWN_ENDINGS[kind][0])
    for _ in range(3):
        payment.decide("deny")
    assert (payment.state.value, len(payment.receipts())) == ("gave up", 1)


@pytest.mark.parametrize(
    ("name", "kind"), [pair for pair in PAIRS if FRONT_ENDS[pair[0]].has_idempotent_tools]
)
def test_an_idempotent_call_is_tried_again_unasked_with_its_key(call, kind):
    payment = call("reserve", UNKNOWN_ENDINGS[kind][0])
    assert payment.receipts()[1:] == [payment.state.value]
    first, second = payment.keys()
    assert first == second


@each_pair
def test_a_success_has_one_effect(call):
    payment = call("pay", "succeeds")
    assert payment.receipts() == [payment.state.value]


@each_pair
def test_a_stated_failure_is_caught_and_tried_again_as_a_new_call(call):
    payment = call("pay", "refuses")
    assert payment.receipts() == [payment.state.value]
    first, second = payment.keys()
    assert first != second


# In these, nothing stands between a call and its function.
@pytest.mark.parametrize(
    ("name", "kind"), [pair for pair in PAIRS if pair[0] not in ("node", "python", "asyncio")]
)
def test_a_call_that_never_starts_is_caught(call):
    payment = call("pay", "never starts")
    assert (payment.state.value, payment.keys()) == ("gave up", [])
