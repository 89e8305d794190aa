"""The tool of journal.py, as an MCP server. As a program it serves on stdio."""

import json
import os
import signal
import sys
import threading

from journal import Journal

ANYTHING = {"type": "object"}
TOOLS = [
    {"name": "pay", "inputSchema": ANYTHING},
    {"name": "refund", "inputSchema": ANYTHING},
    {"name": "reserve", "inputSchema": ANYTHING, "annotations": {"readOnlyHint": True}},
]
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": TOOLS},
}


def respond(journal, request, in_child=False):
    """Gives the ending that the transport is to have, and the response."""

    def response(**members):
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], **members})

    if request["method"] != "tools/call":
        return "succeeds", response(result=RESULTS.get(request["method"], {}))
    order, meta = request["params"]["arguments"], request["params"]["_meta"]
    if order["ending"] == "never starts":
        return "succeeds", response(error={"code": -32602, "message": "Unknown tool"})

    ending, value = journal.pay(order, meta["cordon/idempotencyKey"], in_child)
    if ending == "refuses":
        content = [{"type": "text", "text": "the till is closed"}]
        return ending, response(result={"content": content, "isError": True})
    if ending == "unencodable result":
        value["total"] = float("nan")
    return ending, response(result={"content": [], "structuredContent": value})


def serve(request):
    ending, line = respond(Journal("."), request, in_child=True)
    if ending == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif ending == "cut off":
        os.write(1, line[: len(line) // 2].encode())
        os.close(1)
    elif ending != "hang":
        os.write(1, line.encode() + b"\n")


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            threading.Thread(target=serve, args=(message,)).start()
