"""An application on the Python package. front_ends.py describes what it reads and prints."""

import json
import sys

import cordon
from journal import Journal


def pay(order):
    ending, value = Journal(".").pay(order, cordon.get_context().idempotency_key)
    if ending == "refuses":
        raise ValueError("the till is closed")
    if ending == "says it does not know":
        raise cordon.OutcomeUnknownError("the till did not answer")
    return value | {"till": object()} if ending == "unencodable result" else value


TOOLS = {
    "pay": pay,
    "refund": cordon.require_approval(lambda order: pay(order)),
    "reserve": cordon.idempotent(lambda order: pay(order)),
}


def resolution(id, verb, value):
    if verb == "resolve":
        return cordon.resolve(id, value)
    return cordon.approve(id) if verb == "approve" else cordon.deny(id)


def run_on_one_loop():
    """Its functions are on threads, which outlast an attempt, as they do in a web server."""
    import asyncio

    loop = asyncio.new_event_loop()
    return lambda source, **options: loop.run_until_complete(cordon.run_async(source, **options))


run = run_on_one_loop() if "--async" in sys.argv else cordon.run


def attempt(source=None, continuation=None, decisions=()):
    try:
        result = run(
            source,
            host_functions={"tools": TOOLS},
            continuation=continuation,
            resolutions=[resolution(**decision) for decision in decisions],
        )
    except cordon.RunError as error:
        return {"status": "failed", "error": {"code": error.code, "message": error.message}}
    if result.status == "completed":
        return {"status": result.status, "value": result.value}
    calls = [
        {"id": it.id, "kind": it.kind, "arguments": it.arguments} for it in result.interruptions
    ]
    return {"status": result.status, "continuation": result.continuation, "interruptions": calls}


print("{}", flush=True)
for line in sys.stdin:
    print(json.dumps(attempt(**json.loads(line))), flush=True)
