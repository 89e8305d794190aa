"""An MCP server at a URL, each of whose answers a test can replace."""

import contextlib
import http.server
import json
import threading

STREAM = {"Content-Type": "text/event-stream"}


def response(message, **members):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **members})


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


class Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.message = json.loads(body or "{}")
        self.method = self.message.get("method", self.command)
        self.server.seen.append(self)
        status, headers, content = self.server.answer(self) or self.usual_answer()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content.encode())

    do_GET = do_POST = do_DELETE = serve

    def usual_answer(self):
        if "id" not in self.message:
            return 405 if self.command == "GET" else 202, {}, ""
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            "tools/call": text("paid"),
        }.get(self.method, {})
        return 200, {"Mcp-Session-Id": "one"}, response(self.message, result=result)

    def log_message(self, *_):
        pass


class WebServer(http.server.ThreadingHTTPServer):
    """`answer` is given each request, and returns a status, headers and a body, or None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen, self.answer = [], lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def requests(self, method):
        return [request for request in self.seen if request.method == method]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
