"""An MCP server on stdio whose tools do their work in a process that is hard to get rid of."""

import json
import os
import subprocess
import sys
import threading

# It leaves its session and ignores SIGTERM.
WORK = "trap '' TERM; echo $$ >>workers; echo; exec sleep 120"
NAMES = ("work", "crash", "flood", "pid")


def send(id, result):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": id, "result": result}) + "\n")
    sys.stdout.flush()


def call(id, name):
    if name != "pid":
        worker = subprocess.Popen(
            ["sh", "-c", WORK], start_new_session=True, stdout=subprocess.PIPE
        )
        worker.stdout.readline()
        if name == "crash":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(1)
        while name == "flood":
            sys.stdout.write("x" * 65536)
        worker.wait()
    send(id, {"content": [], "structuredContent": {"pid": os.getpid()}})


for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        version = message["params"]["protocolVersion"]
        send(message["id"], {"protocolVersion": version, "capabilities": {"tools": {}}})
    elif message["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
        send(message["id"], {"tools": tools})
    elif message["method"] == "tools/call":
        threading.Thread(target=call, args=(message["id"], message["params"]["name"])).start()
    elif "id" in message:
        send(message["id"], {})
