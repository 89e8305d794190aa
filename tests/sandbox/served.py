"""A server with sandboxes, inside the lab. So no client in there can reach any other server."""

import json
import os

from lab import policy_text
from serving import Server
from upgrading import query
from waiting import wait_for

CEILING = {"*.lab.test": []}


class ServedLab(Server):
    def __init__(self, lab, cordon, *flags):
        self.lab = lab
        super().__init__(
            lab.admit(cordon), "--allow-emulation", "--pool", "0", *flags, new_socket=lab.socket
        )
        self.limit(CEILING)

    def limit(self, allow, tenant="acme", **rest):
        (self.cordon.folder / "ceiling.json").write_text(policy_text(allow, **rest))
        self.cli("tenant", "set", tenant, "--policy", "ceiling.json")

    def create(self, tenant="acme", **settings):
        return ServedSandbox(
            self, self.ok("POST", "/v3/sandboxes", settings, tenant=tenant), tenant
        )

    def stored_sandboxes(self):
        """The tenant and the name of each, also of those that no list shows."""
        return query(self.cordon.home, "SELECT tenant, name FROM sandboxes WHERE tenant != ''")

    def clear(self):
        """The server may remove one first, such as one whose creator has hung up."""
        for tenant, name in self.stored_sandboxes():
            path = f"/v2/sandboxes/{name}?deleteOrphanSnapshots=true"
            response = self.request("DELETE", path, tenant=tenant)
            assert response.status < 300 or response.status == 404, response.text
        wait_for(lambda: not self.stored_sandboxes())
        for tenant, name in query(self.cordon.home, "SELECT tenant, name FROM volumes"):
            self.ok("DELETE", f"/v1/volumes/{name}", tenant=tenant)

    def inside(self, *words, **env):
        """Runs a client in the lab."""
        env |= {"CORDON_URL": self.url, "CORDON_KEY": self.key(), "PATH": os.environ["PATH"]}
        return {
            "args": [*self.cordon.prefix, *words],
            "env": env,
            "capture_output": True,
            "text": True,
            "timeout": 600,
        }


class ServedSandbox:
    def __init__(self, server, answer, tenant):
        self.server, self.tenant = server, tenant
        self.take(answer)

    def take(self, answer):
        self.answer, self.name = answer, answer["sandbox"]["name"]
        self.path = f"/v2/sandboxes/{self.name}"
        self.session = f"/v2/sandboxes/sessions/{answer['session']['id']}"
        return answer

    def post(self, tail, body=None):
        return self.server.ok("POST", self.session + tail, body, tenant=self.tenant)

    def refusal(self, tail, body=None, **options):
        return self.server.refusal("POST", self.session + tail, body, tenant=self.tenant, **options)

    def get(self):
        return self.server.get(self.path, tenant=self.tenant)

    def resume(self):
        return self.take(self.server.get(f"{self.path}?resume=true", tenant=self.tenant))

    def fork(self, **settings):
        return ServedSandbox(
            self.server, self.server.ok("POST", f"{self.path}/fork", settings), self.tenant
        )

    def start(self, script, **options):
        command = self.post("/cmd", {"command": "bash", "args": ["-c", script], **options})
        return f"{self.session}/cmd/{command['command']['id']}"

    def output(self, command):
        return "".join(
            line["data"] for line in self.server.get(f"{command}/logs", tenant=self.tenant)
        ).strip()

    def sh(self, script, **options):
        """Both of its outputs."""
        lines = self.post(
            "/cmd",
            {"command": "bash", "args": ["-c", script], "wait": True, "logs": True, **options},
        )
        assert lines[-1]["command"]["exitCode"] is not None, json.dumps(lines)
        return "".join(line["data"] for line in lines[1:-1]).strip()
