"""Where standard images come from, with a mirror that never has the real packages."""

import http.server
import json
import threading

import pytest
from serving import Server
from test_images import root_tarball
from waiting import wait_for


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.end_headers()
        try:
            for piece in self.server.pieces:
                self.wfile.write(piece)
        except ConnectionError:
            pass

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(cordon):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.status, server.pieces = [], 404, []
        server.may_answer = threading.Event()
        server.may_answer.set()
        server.address = f"127.0.0.1:{server.server_port}"
        cordon.env = {k: v for k, v in cordon.env.items() if not k.endswith("_proxy")}
        cordon.env["CORDON_CONDA_MIRROR"] = f"http://me:secret@{server.address}/forge/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def names(cordon):
    return [row["name"] for row in cordon.listing("image", "ls")]


@pytest.mark.parametrize("name", ["node22", "node24", "node26", "python3.13", "python3.14"])
def test_a_version_that_is_not_to_be_had(cordon, mirror, name):
    if name in names(cordon):
        pytest.skip("the cache has it")
    failure = cordon.refusal("exec", "--image", name, "true", code=125)
    (path,) = mirror.asked
    assert path.startswith("/forge/linux-64/")
    assert f"cannot download {path.rpartition('/')[2]} from CORDON_CONDA_MIRROR" in failure
    assert "404" in failure and "secret" not in failure and name not in names(cordon)


@pytest.mark.parametrize("pieces", [[b"other"], iter(lambda: bytes(4096), None)])
def test_only_the_pinned_bytes_will_do(cordon, mirror, pieces):
    mirror.status, mirror.pieces = 200, pieces
    assert "does not have the pinned SHA-256" in cordon.refusal("image", "build", "node22")


def test_the_proxy_variables(cordon, mirror):
    env = {"CORDON_CONDA_MIRROR": "http://mirror.test", "http_proxy": f"http://{mirror.address}"}
    assert "404" in cordon.refusal("image", "build", "node22", env=env)
    env = {"http_proxy": env["http_proxy"], "no_proxy": "127.0.0.1"}
    assert "404" in cordon.refusal("image", "build", "node22", env=env)
    by_proxy, direct = mirror.asked
    assert by_proxy.startswith("http://mirror.test/linux-64/") and direct.startswith("/forge/")


def read_until(process, text):
    assert any(text in line for line in iter(process.stderr.readline, b""))


def test_who_waits_for_a_build_hears_its_steps(cordon, mirror):
    mirror.may_answer.clear()
    with cordon.start("image", "build", "node24") as first:
        read_until(first, b"downloading")
        with cordon.start("image", "build", "node24") as second:
            read_until(second, b"waiting for another command that is building image node24")
            read_until(second, b"downloading")
            assert len(mirror.asked) <= 1
            mirror.may_answer.set()
            assert (first.wait(), second.wait(), len(mirror.asked)) == (1, 1, 2)


def test_a_tenant_learns_the_cause_and_not_the_mirror(cordon, mirror):
    if "node26" in names(cordon):
        pytest.skip("the cache has it")
    server = Server(cordon, "--allow-emulation", "--pool", "0")
    try:
        failure = server.refusal("POST", "/v3/sandboxes", {"image": "node26"})
    finally:
        server.stop()
    assert "cannot download the packages of image node26" in failure and "404" not in failure
    (entry,) = server.log(level="error")
    assert "404" in entry["message"] and "secret" not in server.log_path.read_text()


def image_check(cordon):
    checks = json.loads(cordon("doctor", "--json").stdout)["checks"]
    return next((it["result"], it["finding"]) for it in checks if it["name"] == "images")


def test_an_operators_image_keeps_its_name_and_an_old_standard_one_is_found(own):
    own.ok("image", "import", "node22", "-", stdin=root_tarball(("etc/v", b"mine\n", {})))
    done = own("exec", "--image", "node22", "sh", "-c", "read v </etc/v; echo $v")
    assert (done.stdout, done.stderr) == (b"mine\n", "")
    assert image_check(own)[0] == "ok"
    # Like the standard images of release 0.1.0, it has no mark.
    (own.cache / "names/node22").rename(own.cache / "names/base")
    assert image_check(own) == (
        "limited",
        "base is from another version of Cordon: run cordon image build base",
    )


@pytest.fixture
def outdated(own):
    """Its base is outdated. The next one comes from a stand-in, once the file `go` exists."""
    own.ok("image", "import", "old", "-", stdin=root_tarball(("etc/v", b"old\n", {})))
    (own.cache / "names/old").rename(own.cache / "names/base")
    bash = ("bin/bash", b"#!/bin/sh\n", {"mode": 0o755})
    (own.folder / "root.tar").write_bytes(root_tarball(("etc/v", b"new\n", {}), bash))
    tool = own.folder / "mmdebstrap"
    tool.write_text(f"#!/bin/sh\ncd {own.folder}; until [ -e go ]; do sleep .1; done; cat root.tar")
    tool.chmod(0o755)
    own.env["PATH"] = f"{own.folder}:{own.env['PATH']}"
    own.env["CORDON_CONDA_MIRROR"] = "file:///missing"
    return own


READ_VERSION = ("sh", "-c", "read v </etc/v; echo $v")


def test_a_command_uses_an_outdated_image_and_says_so(outdated):
    done = outdated("exec", *READ_VERSION)
    assert done.stdout == b"old\n" and "renew it with cordon image build base" in done.stderr
    (outdated.folder / "go").touch()
    assert "image base will lack uv" in outdated("image", "build", "base").stderr
    done = outdated("exec", *READ_VERSION)
    assert (done.stdout, done.stderr) == (b"new\n", "")
    assert image_check(outdated)[1].startswith("base lacks uv")


def test_a_server_renews_an_outdated_image_and_nobody_waits(outdated):
    def version(answer):
        command = {"command": "sh", "args": READ_VERSION[1:], "wait": True, "logs": True}
        path = f"/v2/sandboxes/sessions/{answer['session']['id']}/cmd"
        return "".join(line.get("data", "") for line in server.ok("POST", path, command))

    with Server(outdated, "--allow-emulation", "--pool", "0") as server:
        before = [server.ok("POST", "/v3/sandboxes", {}) for _ in range(2)]
        assert len(server.log(event="image", level="warn")) == 1
        (outdated.folder / "go").touch()
        wait_for(lambda: server.log(message="new sandboxes get the renewed image"))
        boxes = [*before, server.ok("POST", "/v3/sandboxes", {})]
        assert [version(box) for box in boxes] == ["old\n", "old\n", "new\n"]
        for box in boxes:
            server.ok("DELETE", f"/v2/sandboxes/{box['sandbox']['name']}")
