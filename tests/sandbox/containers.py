"""Container images that umoci and crane make, and Debian's registry on loopback to serve them."""

import base64
import contextlib
import hashlib
import http.client
import http.server
import io
import json
import shutil
import socket
import subprocess
import tarfile
import threading
from pathlib import Path

from waiting import wait_for

DEPS = Path(__file__).resolve().parents[2] / ".deps"
LOGIN = "alice:sesame"
# The registry takes only bcrypt.
PASSWORD_FILE = "alice:$2b$04$EA.XNE6EGRp1Sh6.V4YzGOBPEdCIjvDcGmUR42WTzeYtaAu7XrpyW\n"
APPLETS = [
    "sh",
    "cat",
    "ls",
    "id",
    "env",
    "stat",
    "find",
    "echo",
    "pwd",
    "readlink",
    "test",
    "sort",
    "tr",
    "mkdir",
    "touch",
    "wget",
    "cp",
    "rm",
]
FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def tarball(*entries):
    """Each entry is a name, then optionally its contents, and then optionally its fields."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, *rest in entries:
            content = next((part for part in rest if isinstance(part, bytes)), b"")
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            for key, value in next((part for part in rest if isinstance(part, dict)), {}).items():
                setattr(entry, key, value)
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def busybox_program():
    return Path(shutil.which("busybox")).read_bytes()


def busybox(*extra):
    applets = [(f"bin/{name}", link("busybox")) for name in APPLETS]
    return tarball(("bin/busybox", busybox_program(), {"mode": 0o755}), *applets, *extra)


def run(*words, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, **options)
    assert done.returncode == 0, done
    return done.stdout


def make_layout(folder, layers, *config, tag="latest"):
    """`config` has the flags of `umoci config`. Returns the folder."""
    image = f"{folder}:{tag}"
    if not folder.exists():
        run("umoci", "init", "--layout", folder)
    run("umoci", "new", "--image", image)
    for layer in layers:
        file = folder.parent / "layer.tar"
        file.write_bytes(layer)
        run("umoci", "raw", "add-layer", "--image", image, file)
        file.unlink()
    run("umoci", "config", "--image", image, "--no-history", *config)
    run("umoci", "gc", "--layout", folder)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RegistryProcess:
    def __init__(self, settings, file, prefix=()):
        file.write_text(json.dumps(settings))
        log = file.with_suffix(".log")
        with open(log, "w") as output:
            words = [*prefix, DEPS / "registry/usr/bin/docker-registry", "serve", file]
            self.process = subprocess.Popen(words, stdout=output, stderr=output)
        wait_for(lambda: "listening on" in log.read_text())

    def close(self):
        self.process.kill()
        self.process.wait()


class Registry(RegistryProcess):
    def __init__(self, folder, needs_login=False):
        self.folder, self.host = folder, f"127.0.0.1:{free_port()}"
        self.settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": self.host},
        }
        if needs_login:
            passwords = folder / "passwords"
            passwords.write_text(PASSWORD_FILE)
            self.settings["auth"] = {"htpasswd": {"realm": "test", "path": str(passwords)}}
        self.write_credentials(folder / "docker")
        super().__init__(self.settings, folder / "settings.yml")

    def serve_in(self, lab, port):
        """The same images, over TLS."""
        tls = {"certificate": str(lab.folder / "server.pem"), "key": str(lab.folder / "server.key")}
        settings = self.settings | {"http": {"addr": f":{port}", "tls": tls}}
        twin = RegistryProcess(settings, self.folder / "lab.yml", lab.entrance())
        twin.host, twin.filler = f"registry.lab.test:{port}", self
        return twin

    def write_credentials(self, folder, login=LOGIN):
        """As `docker login` does."""
        folder.mkdir(parents=True, exist_ok=True)
        auths = {self.host: {"auth": base64.b64encode(login.encode()).decode()}}
        (folder / "config.json").write_text(json.dumps({"auths": auths}))

    def crane(self, *words):
        env = {"DOCKER_CONFIG": str(self.folder / "docker")}
        return run(DEPS / "crane/bin/crane", *words, env=env).decode().strip()

    def push(self, name, layers, *config):
        """Returns its reference."""
        layout = make_layout(self.folder / "layout", layers, *config)
        self.crane("push", layout, f"{self.host}/{name}")
        shutil.rmtree(layout)
        return f"{self.host}/{name}"

    def digest(self, reference):
        return self.crane("digest", reference).removeprefix("sha256:")

    @contextlib.contextmanager
    def without(self, *digests):
        """Meanwhile, it answers 404 for those blobs."""
        blobs = self.folder / "storage/docker/registry/v2/blobs/sha256"
        files = [blobs / digest[7:9] / digest[7:] / "data" for digest in digests]
        for file in files:
            file.rename(file.with_name("hidden"))
        try:
            yield
        finally:
            for file in files:
                file.with_name("hidden").rename(file)

    def layers(self, reference):
        return [
            layer["digest"] for layer in json.loads(self.crane("manifest", reference))["layers"]
        ]


class Front(http.server.ThreadingHTTPServer):
    """Stands before a registry. It notes each path, and `alter` can change or hold each body."""

    def __init__(self, registry):
        super().__init__(("127.0.0.1", 0), Relay)
        self.registry, self.paths = registry, []
        self.host = f"127.0.0.1:{self.server_port}"
        self.alter = lambda path, body: body
        # With a login, it asks for a token as Docker Hub does, and gives one for that login.
        self.login = None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients try TLS first, and some are killed."""

    def before(self, reference):
        return reference.replace(self.registry.host, self.host)

    def fetches(self, digest):
        return sum(path.endswith(f"/blobs/{digest}") for path in self.paths)


class Relay(http.server.BaseHTTPRequestHandler):
    def handle(self):
        if self.request.recv(1, socket.MSG_PEEK) == b"G":
            super().handle()
        else:
            self.request.recv(65536)
            self.request.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def ask_for_token(self):
        basic = "Basic " + base64.b64encode(self.server.login.encode()).decode()
        if self.path.startswith("/token?") and self.headers["authorization"] == basic:
            return self.reply(200, b'{"token": "granted"}', {})
        challenge = f'Bearer realm="http://{self.server.host}/token",service="front"'
        return self.reply(401, b"{}", {"www-authenticate": challenge})

    def do_GET(self):
        self.server.paths.append(self.path)
        if self.server.login and self.headers["authorization"] != "Bearer granted":
            return self.ask_for_token()
        upstream = http.client.HTTPConnection(self.server.registry.host)
        accepted = ", ".join(self.headers.get_all("accept", ["*/*"]))
        upstream.request("GET", self.path, headers={"accept": accepted})
        response = upstream.getresponse()
        body = self.server.alter(self.path, response.read())
        upstream.close()
        return self.reply(
            response.status, body, {"content-type": response.getheader("content-type")}
        )

    def log_message(self, *words):
        pass


def write_layout(
    folder, blobs, config=None, config_type="application/vnd.oci.image.config.v1+json"
):
    """A layout that no tool would write: each blob is a layer as it is."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def add(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}

    layers = [add("application/vnd.oci.image.layer.v1.tar", blob) for blob in blobs]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
    config = {"os": "linux", "architecture": "amd64", "rootfs": rootfs} | (config or {})
    manifest = {
        "schemaVersion": 2,
        "config": add(config_type, json.dumps(config).encode()),
        "layers": layers,
    }
    entry = add("application/vnd.oci.image.manifest.v1+json", json.dumps(manifest).encode())
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder
