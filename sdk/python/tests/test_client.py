"""What needs no real server. tests/e2e/test_server_clients.py has the rest."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cordon.client import Client, ServerError


@pytest.mark.parametrize(("status", "error"), [(None, OSError), (503, ServerError)])
def test_a_run_is_sent_once_with_its_key(status, error):
    keys = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Idempotency-Key"])
            if status:
                self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        client = Client(f"http://127.0.0.1:{server.server_port}", "key")
        try:
            for key in (None, "once"):
                with pytest.raises(error):
                    client.run("return 1", idempotency_key=key)
        finally:
            server.shutdown()
    assert keys == [None, "once"]
