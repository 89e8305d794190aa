"""An MCP server on stdio that misbehaves on request. It notes each call in calls.log."""

import json
import os
import sys
import threading
import time

ANYTHING = {"type": "object"}
NOTE = {
    "type": "object",
    "properties": {"text": {"type": "string", "description": "What it says"}},
    "required": ["text"],
    "additionalProperties": False,
}
TOOLS = [
    {"name": "add-note", "description": "Saves a note. */ Really.", "inputSchema": NOTE},
    {"name": "list_notes", "inputSchema": ANYTHING, "annotations": {"readOnlyHint": True}},
    *({"name": name, "inputSchema": ANYTHING} for name in os.environ.get("MORE", "").split()),
    *(
        {"name": f"do_{name}", "inputSchema": ANYTHING}
        for name in ("answer", "crash", "hang", "ignore", "flood", "ask", "tell", "refuse", "work")
    ),
    *json.loads(os.environ.get("ODD", "[]")),
]
notes, lock = [], threading.Lock()


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(id, name, arguments, _meta):
    with open("calls.log", "a") as log:
        print(json.dumps([name, arguments, _meta]), file=log)
    if name == "do_crash":
        sys.exit("out of cheese " + os.environ.get("API_KEY", ""))
    if name == "do_work":
        time.sleep(2)
    if name == "do_hang":
        time.sleep(600)
    if name == "do_flood":
        while True:
            sys.stdout.write("x" * 65536)
    if name == "do_ask":
        send(id="mine", method="sampling/createMessage", params={})
        return send(id=id, result=text(sys.stdin.readline()))
    if "nan" in arguments:
        return send(id=id, result={"structuredContent": float("nan")})
    if name == "do_refuse":
        return send(id=id, error={"code": -32602, "message": "not like that"})
    if name == "add-note":
        notes.append(arguments["text"])
    facts = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv[1:]}
    result = arguments if name == "do_answer" else text(json.dumps(notes))
    if name != "do_ignore":
        send(
            id=id,
            result={"content": [], "structuredContent": facts} if name == "do_tell" else result,
        )


print("a banner that is no JSON", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    if method == "initialize":
        version = os.environ.get("VERSION", params["protocolVersion"])
        send(id=message["id"], result={"protocolVersion": version, "capabilities": {"tools": {}}})
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 4)} if start + 4 < len(TOOLS) else {}
        send(id=message["id"], result={"tools": TOOLS[start : start + 4], **more})
    elif method == "tools/call":
        call(message["id"], **params)
    elif "id" in message:
        send(id=message["id"], result={})
