"""The tool of journal.py on loopback: an HTTP tool at /pay, and an MCP server at /mcp."""

import http.client
import http.server
import json
import socket
import struct
import sys
import threading

import mcp_tool

PAGE = "<html><body>Something has happened.</body></html>"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(405, "")

    def do_POST(self):
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return
        message = json.loads(body)
        if self.path == "/pay":
            self.serve_tool(*message)
        elif "id" in message:
            self.end(*mcp_tool.respond(self.server.journal, message))
        else:
            self.send(202, "")

    def serve_tool(self, order):
        ending, value = self.server.journal.pay(order, self.headers["idempotency-key"])
        if ending == "refuses":
            self.send(422, json.dumps({"error": {"message": "the till is closed"}}))
        else:
            self.end(ending, json.dumps(value))

    def end(self, ending, answer):
        if ending.isdigit():
            self.send(int(ending), PAGE, "text/html")
        elif ending == "200 with HTML":
            self.send(200, PAGE, "text/html")
        elif ending == "cut off":
            self.send(200, answer, sent_bytes=len(answer) // 2)
        elif ending == "crash":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif ending == "hang":
            self.rfile.read()
        elif ending != "closes with no answer":
            self.send(200, answer)

    def send(self, status, body, kind="application/json", sent_bytes=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(body[:sent_bytes].encode())

    def log_message(self, *_):
        pass


class WebTool(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, journal):
        super().__init__(("127.0.0.1", 0), Handler)
        self.journal, self.handlers = journal, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def process_request(self, *request):
        handler = threading.Thread(target=self.process_request_thread, args=request, daemon=True)
        self.handlers.append(handler)
        handler.start()

    def handle_error(self, *request):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(*request)

    def wait_until_idle(self):
        """Connections are accepted in order, so all before this one have their handlers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.server_port)
        connection.request("GET", "/")
        connection.getresponse().close()
        for handler in self.handlers[:-1]:
            handler.join()
            self.handlers.remove(handler)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
