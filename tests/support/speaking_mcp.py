"""MCP clients that say exactly what a test tells them to."""

import contextlib
import itertools
import json

STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"
YES = {"action": "accept", "content": {"approve": True}}


class Client:
    """`answer` is given each elicitation's parameters. Without it the client cannot elicit."""

    def __init__(self, version="2025-11-25", answer=None):
        self.version, self.answer, self.ids, self.asked = version, answer, itertools.count(1), []
        self.capabilities = {"elicitation": {}} if answer else {}
        if version != STATELESS:
            self.hello = self.result(
                "initialize", protocolVersion=version, capabilities=self.capabilities
            )

    def message(self, method, **params):
        if self.version == STATELESS:
            meta = {"protocolVersion": self.version, "clientCapabilities": self.capabilities}
            params["_meta"] = {META + key: value for key, value in meta.items()}
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def ask(self, params):
        self.asked.append(params["message"])
        return self.answer(params)

    def request(self, method, **params):
        for message in self.exchange(self.message(method, **params)):
            if "method" not in message:
                return message
            if "id" in message and (result := self.ask(message["params"])):
                self.tell({"jsonrpc": "2.0", "id": message["id"], "result": result})
        raise AssertionError("there was no response")

    def result(self, method, **params):
        response = self.request(method, **params)
        assert "result" in response, response
        return response["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def call(self, name, **arguments):
        result = self.result("tools/call", name=name, arguments=arguments)
        while result.get("resultType") == "input_required":
            answers = {key: self.ask(it["params"]) for key, it in result["inputRequests"].items()}
            again = {"inputResponses": answers, "requestState": result["requestState"]}
            result = self.result("tools/call", name=name, arguments=arguments, **again)
        return result

    def text(self, name, is_error=False, **arguments):
        result = self.call(name, **arguments)
        assert result["isError"] == is_error, result
        return result["content"][0]["text"]

    def run(self, source):
        return json.loads(self.call("run_script", source=source)["content"][0]["text"])

    def poll(self, waiting, seconds=45):
        result = self.call("poll", handle=waiting["handle"], wait_seconds=seconds)
        return json.loads(result["content"][0]["text"])


class PipeClient(Client):
    def __init__(self, cordon, *flags, **options):
        self.process = cordon.start("mcp", *flags, encoding=None)
        super().__init__(**options)

    def tell(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def exchange(self, message):
        self.tell(message)
        return iter(self.read, None)

    def close(self):
        if self.process.returncode is None:
            try:
                self.unread, self.said = self.process.communicate(timeout=120)
            finally:
                self.process.kill()
            assert self.process.returncode == 0, self.said


def read_events(stream):
    """Gives the id and the message of each event. Either can be None."""
    id = None
    for line in stream:
        name, _, value = line.decode().partition(":")
        if name == "id":
            id = value.strip()
        elif name == "data":
            yield id, json.loads(value.strip() or "null")
            id = None


class WebClient(Client):
    def __init__(self, server, role="agent", tenant="acme", **options):
        self.server, self.key, self.headers = server, server.key(role, tenant), {}
        super().__init__(**options)

    def headers_for(self, message):
        headers = self.headers | {"MCP-Protocol-Version": self.version}
        if self.version == STATELESS and isinstance(message, dict):
            headers |= {
                "Mcp-Method": message["method"],
                "Mcp-Name": message["params"].get("name", ""),
            }
        return headers

    def post(self, message, **more):
        headers = self.headers_for(message) | more
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        return self.server.open("POST", "/mcp", body, key=self.key, headers=headers)

    def tell(self, message):
        with self.post(message) as response:
            assert response.status == 202, response.read()

    def exchange(self, message):
        with self.post(message) as response:
            if session := response.headers["mcp-session-id"]:
                self.headers["Mcp-Session-Id"] = session
            if response.headers["content-type"] == "application/json":
                yield json.load(response)
            yield from (message for _, message in read_events(response) if message)

    def close(self):
        if self.headers:
            self.server.ok("DELETE", "/mcp", key=self.key, headers=self.headers)


@contextlib.contextmanager
def clients():
    """Gives a function that keeps a client, and closes each at the end."""
    with contextlib.ExitStack() as stack:
        yield lambda client: stack.enter_context(contextlib.closing(client))
