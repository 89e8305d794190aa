"""The refunds example on cordon-sdk.

Without arguments it pauses and prints a token; given that token, it approves the refunds. host.mjs
shares its store, so either can finish the other's run.
"""

import json
import sys
from functools import partial
from pathlib import Path

import cordon

HERE = Path(__file__).parent


@cordon.idempotent
def list_orders() -> object:
    return json.loads((HERE / "orders.json").read_bytes())


@cordon.require_approval
def refund(order_id: str, cents: int) -> None:
    key = cordon.get_context().idempotency_key
    with open("refunds.log", "a") as log:
        print(json.dumps({"id": order_id, "cents": cents, "idempotencyKey": key}), file=log)


continuation = sys.argv[1] if len(sys.argv) > 1 else None
run = partial(
    cordon.run,
    (HERE / "refunds.ts").read_bytes().decode(),
    host_functions={"orders": {"list": list_orders, "refund": refund}},
    store=cordon.Store("refunds.db"),
    continuation=continuation,
    on_log=lambda log: None,
)

# A resume that decides nothing only says what is waiting.
result = run()
if continuation and result.status == "interrupted":
    # Not a call whose outcome is unknown: approving that would make it a second time.
    waiting = [call for call in result.interruptions if call.kind == "approval"]
    result = run(resolutions=[cordon.approve(call.id) for call in waiting])

if result.status == "interrupted":
    for call in result.interruptions:
        print(f"Waiting: {call.host_function_name} {json.dumps(call.arguments)}", file=sys.stderr)
    print(result.continuation)
else:
    print(json.dumps(result.value))
