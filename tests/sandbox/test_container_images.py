"""Images from registries, layouts and archives."""

import contextlib
import json
import os
import shutil
import signal
import struct
import tarfile
import threading
import time

import pytest
from conftest import Cordon, as_ordinary_user, shared_folder
from containers import (
    FOLDER,
    Front,
    Registry,
    busybox,
    busybox_program,
    hard_link,
    link,
    make_layout,
    run,
    tarball,
    write_layout,
)
from lab import INJECT
from served import ServedLab
from waiting import wait_for

ACCOUNTS = [
    ("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"),
    ("etc/group", b"root:x:0:\napp:x:1234:\nstaff:x:50:\naudio:x:29:app\n"),
]
# cap_net_raw, permitted and effective.
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
PROBE = r"""
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>
int main(int count, char **words) {
    char value[64] = "";
    if (count > 1) getxattr(words[1], "user.note", value, sizeof(value) - 1);
    printf("%d %d %d %s\n", getuid(), geteuid(), getgid(), value);
}
"""


def registry_fixture(needs_login):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        started = Registry(tmp_path_factory.mktemp("registry"), needs_login)
        yield started
        started.close()

    return fixture


registry, locked_registry = registry_fixture(False), registry_fixture(True)


@pytest.fixture
def front(registry):
    started = Front(registry)
    yield started
    started.close()


@pytest.fixture
def user(own):
    own.env["HOME"] = str(own.folder)
    own.downloads = lambda: list((own.cache / "downloads").iterdir())
    own.version = lambda image: own.ok("exec", "--image", image, "cat", "/version")
    return own


@pytest.fixture(scope="module")
def musl(tmp_path_factory):
    """The entries of a program that is linked with musl, and of that library."""
    program = tmp_path_factory.mktemp("musl") / "probe"
    run("musl-gcc", "-x", "c", "-", "-o", program, input=PROBE.encode())
    with open("/lib/ld-musl-x86_64.so.1", "rb") as loader:
        library = ("lib/ld-musl-x86_64.so.1", loader.read(), {"mode": 0o755})
    return [library, ("bin/probe", program.read_bytes(), {"mode": 0o755})]


def versioned(version):
    return [busybox(("version", version.encode()))]


def pull_failure(user, *words, **options):
    done = user("image", "pull", *words, **options)
    assert (done.returncode, done.stdout) == (1, b""), done
    assert user.images() == [] and user.listing("image", "ls") == []
    return done.stderr


def test_layers_are_applied_as_a_container_runtime_applies_them(user, registry, musl):
    note = {"pax_headers": {"SCHILY.xattr.user.note": "kept"}}
    capable = {"SCHILY.xattr.security.capability": CAPABILITY.decode("latin-1")}
    lower = tarball(
        *ACCOUNTS,
        *musl,
        ("t/gone", b"x"),
        ("t/gone-folder/deep/file", b"x"),
        ("t/opaque/old", b"x"),
        ("t/opaque/sub/old", b"x"),
        ("t/merged/old", b"x"),
        ("t/was-folder/old", b"x"),
        ("t/was-file", b"x"),
        ("t/real/old", b"x"),
        ("t/was-link", link("real")),
        ("t/through", link("/t/real")),
        ("t/again", b"old"),
        ("u/first", b"shared\n"),
        ("u/second", hard_link("u/first")),
        ("run/server", FOLDER | {"uid": 1234}),
        ("etc/profile", b"PATH=/bin; for file in /etc/profile.d/*; do . $file; done"),
        ("etc/profile.d", FOLDER),
    )
    upper = tarball(
        ("t/.wh.gone",),
        ("./t/.wh.gone-folder",),
        ("t/opaque/sub/before", b"x"),
        ("t/opaque/.wh..wh..opq",),
        ("t/opaque/after", b"x"),
        ("t/merged", FOLDER),
        ("t/merged/new", b"x"),
        ("t/was-folder", b"x"),
        ("t/was-file", FOLDER),
        ("t/was-link", FOLDER),
        ("t/through/new", b"x"),
        ("t/again", b"new\n"),
        ("t/.wh.again",),
        ("t/.wh.never-there",),
        ("u/third", hard_link("u/first")),
        ("u/second", b"own\n"),
        ("u/owned é", b"x", {"uid": 70000, "gid": 50, "mode": 0o664} | note),
        ("u/setuid", musl[1][1], {"mode": 0o4755}),
        ("u/capable/cat", busybox_program(), {"mode": 0o755, "pax_headers": capable}),
        (".wh.proc",),
        ("sys", b"not a folder"),
    )
    settings = ["--config.user=app:staff", "--config.workingdir=/srv/app/"]
    settings += ["--config.env=PATH=/opt/it's:/bin", "--config.env=GREETING=a b=c"]
    reference = registry.push("team/layers:1.2", [busybox(), lower, upper], *settings)

    sandbox = user.create("layers", "--image", reference)

    def sh(script, *flags):
        return user.ok("sandbox", "exec", "layers", *flags, "sh", "-c", script).splitlines()

    assert sandbox.row()["image"] == reference
    assert sh("cd /t; find . | sort") == [
        ".",
        *("./again", "./merged", "./merged/new", "./merged/old"),
        *("./opaque", "./opaque/after", "./opaque/sub", "./opaque/sub/before"),
        *("./real", "./real/new", "./real/old", "./through"),
        *("./was-file", "./was-folder", "./was-link"),
    ]
    assert sh("cd /t; cat again; stat -c %F was-file was-folder was-link") == [
        *("new", "directory", "regular file", "directory")
    ]
    assert sh("cd /u; cat second third; stat -c %h first; stat -c '%u %g %a' own*") == [
        *("own", "shared", "2", "70000 50 664")
    ]
    assert sh("probe /u/own*; /u/setuid") == ["1234 1234 50 kept", "1234 0 50"]
    assert "CapEff:\t0000000000002000" in sh("/u/capable/cat /proc/self/status")
    assert sh('echo "$PATH|$GREETING|$HOME"; pwd; id -G; touch a /workspace/a /run/server/a') == [
        *("/opt/it's:/bin|a b=c|/home/app", "/srv/app", "50 29")
    ]
    assert sh("sh -lc 'echo $PATH'") == ["/opt/it's:/bin"]
    assert sh("cat /etc/passwd") == ACCOUNTS[0][1].decode().splitlines()
    flags = ("--user", "root", "--env", "GREETING=mine", "--workdir", "/t")
    assert sh("echo $GREETING; pwd; id -u; test -d /sys/kernel", *flags) == ["mine", "/t", "0"]
    assert user.downloads() == []


def test_an_image_with_no_shell_and_no_accounts(user, registry, musl):
    reference = registry.push("bare", [tarball(*musl)], "--config.user=65532")
    assert user.ok("exec", "--image", reference, "probe") == "65532 65532 0"
    assert "cannot run sh" in user.refusal("exec", "--image", reference, "sh", code=127)


def test_a_tag_is_converted_once_and_a_sandbox_keeps_its_digest(user, registry, front):
    direct = registry.push("app:1", versioned("1"))
    reference, first = front.before(direct), registry.digest(direct)
    (layer,) = registry.layers(direct)
    starts = [user.start("exec", "--image", reference, "cat", "/version") for _ in range(3)]
    outputs = [start.communicate() for start in starts]
    assert [stdout for stdout, _ in outputs] == [b"1"] * 3
    assert sum(b"unpacking layer 1 of 1" in stderr for _, stderr in outputs) == 1
    assert front.fetches(layer) == 1

    front.paths.clear()
    user.create("old", "--image", reference).do("stop")
    assert front.paths == []
    (image,) = user.images()
    assert user.ok("image", "pull", f"{reference}@sha256:{first}") == image
    assert front.fetches(layer) == 0

    registry.push("app:1", versioned("2"))
    assert user.version(reference) == "1"
    assert user.ok("image", "pull", reference) != image
    assert user.version(reference) == "2"
    assert {row["name"]: row["sourceDigest"] for row in user.listing("image", "ls")} == {
        reference: registry.digest(direct),
        f"{front.host}/app@sha256:{first}": first,
    }

    user.ok("image", "rm", f"{reference}@sha256:{first}")
    assert image not in user.images()
    assert user.ok("sandbox", "exec", "old", "cat", "/version") == "1"
    user.ok("sandbox", "reset", "old", "--image", reference)
    assert user.ok("sandbox", "exec", "old", "cat", "/version") == "2"


def test_an_interrupted_pull_keeps_the_layers_that_it_has(user, registry, front):
    direct = registry.push("resumed", [*versioned("1"), tarball(("version", b"2"))])
    first, second = registry.layers(direct)
    may_go_on = threading.Event()

    def hold_second(path, body):
        if path.endswith(second):
            may_go_on.wait()
        return body

    front.alter = hold_second
    with user.start("image", "pull", front.before(direct)) as pull:
        assert any(b"fetched " in line for line in pull.stderr)
        wait_for(lambda: list(user.cache.glob(f"downloads/*/blobs/sha256/{first[7:]}")))
        pull.send_signal(signal.SIGKILL)
    may_go_on.set()
    assert user.images() == []

    assert user.version(front.before(direct)) == "2"
    assert (front.fetches(first), front.fetches(second)) == (1, 2)
    assert user.downloads() == []


def test_an_index_gives_the_guests_platform(user, registry):
    arm = registry.push("multi:arm", versioned("arm"), "--architecture=arm64")
    amd = registry.push("multi:amd", versioned("amd"))
    both, only_arm = f"{registry.host}/multi:both", f"{registry.host}/multi:only-arm"
    registry.crane("index", "append", "-m", arm, "-m", amd, "-t", both)
    registry.crane("index", "append", "-m", arm, "-t", only_arm)
    for reference in (arm, only_arm):
        assert "it is for linux/arm64, and sandboxes run linux/amd64" in pull_failure(
            user, reference
        )
    assert user.version(both) == "amd"


def test_the_entry_of_an_index_that_is_checked_is_the_one_that_is_fetched(user, registry, front):
    names = ("any", "v3", "plain")
    images = {name: registry.push(f"ranked:{name}", versioned(name)) for name in names}
    index = f"{registry.host}/ranked:index"
    registry.crane("index", "append", *(f"-m={image}" for image in images.values()), "-t", index)

    def describe(path, body):
        if not path.endswith("/manifests/index"):
            return body
        document = json.loads(body)
        del document["manifests"][0]["platform"]
        document["manifests"][1]["platform"]["variant"] = "v3"
        return json.dumps(document).encode()

    # The registry lacks the altered index, so only a fetch by its entry's digest can work.
    front.alter = describe
    assert user.version(front.before(index)) == "plain"


def test_a_token_server_and_a_login_in_dockers_credential_store(user, registry, front):
    reference = front.before(registry.push("stored", versioned("1")))
    front.login = "alice:sésame"
    (user.folder / ".docker").mkdir()
    config = {"auths": {front.host: {}}, "credsStore": "test"}
    (user.folder / ".docker/config.json").write_text(json.dumps(config))
    assert "docker-credential-test, which is not in PATH" in pull_failure(user, reference)

    user.env["PATH"] += f":{user.folder}"
    helper = user.folder / "docker-credential-test"
    helper.touch(0o755)
    helper.write_text("#!/bin/sh\necho credentials not found in native keychain; exit 1")
    assert "log in with docker login" in pull_failure(user, reference)
    helper.write_text("#!/bin/sh\necho the store is locked; exit 1")
    assert "the store is locked" in pull_failure(user, reference)

    answer = json.dumps({"Username": "alice", "Secret": "sésame"})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {front.host}' ] && echo '{answer}'")
    assert user.version(reference) == "1"


def test_dockers_own_format_and_zstd(user, registry):
    direct = registry.push("formats:oci", versioned("1"))
    for tag, flags in (("docker", "--format=v2s2"), ("zstd", "--dest-compress-format=zstd")):
        # To a folder first, or the registry's own gzip blob would be used again.
        folder = user.folder / tag
        insecure = ("--src-tls-verify=false", "--dest-tls-verify=false")
        copy = ("skopeo", "--insecure-policy", "copy", *insecure)
        run(*copy, "--dest-compress", flags, f"docker://{direct}", f"dir:{folder}")
        reference = f"{registry.host}/{tag}"
        run(*copy, "--preserve-digests", f"dir:{folder}", f"docker://{reference}")
        assert tag in json.loads(registry.crane("manifest", reference))["layers"][0]["mediaType"]
        assert user.version(reference) == "1"


def test_a_registry_that_needs_a_login(user, locked_registry):
    reference = locked_registry.push("private", versioned("1"))
    assert "log in with docker login" in pull_failure(user, reference)
    locked_registry.write_credentials(user.folder / ".docker", "alice:wrong")
    assert "log in with docker login" in pull_failure(user, reference)
    locked_registry.write_credentials(user.folder / ".docker")
    user.ok("image", "pull", reference, "--tag", "private")
    assert user.version("private") == user.version("private:latest") == "1"


def test_layouts_and_archives(user, registry):
    layout = make_layout(user.folder / "layout", versioned("1"), tag="one")
    make_layout(layout, versioned("2"), tag="two")
    assert "as in oci:FOLDER:TAG" in pull_failure(user, "./layout")
    assert user.version("oci:layout:two") == "2"
    make_layout(layout, versioned("3"), tag="two")
    assert user.version("oci:layout:two") == "3"

    # crane writes what `docker save` does.
    registry.crane("pull", registry.push("saved", versioned("4")), user.folder / "a:b.tar")
    assert user.version("./a:b.tar") == "4"
    run("gzip", user.folder / "a:b.tar")
    assert user.version("./a:b.tar.gz") == "4"
    os.truncate(user.folder / "a:b.tar.gz", 1000)
    assert "gzip is damaged" in user.refusal("image", "pull", "./a:b.tar.gz")
    run("skopeo", "--insecure-policy", "copy", f"oci:{layout}:two", f"oci-archive:{layout}.tar")
    user.ok("image", "pull", "layout.tar")
    assert user.version("./layout.tar") == "3"
    for version, prefix in (("5", "./"), ("6", "oci-archive:")):
        make_layout(layout, versioned(version), tag="two")
        run("skopeo", "--insecure-policy", "copy", f"oci:{layout}:two", f"oci-archive:{layout}.tar")
        run("gzip", "--force", f"{layout}.tar")
        assert user.version(f"{prefix}layout.tar.gz") == version
    assert user.downloads() == []


def test_what_is_no_image(user, registry):
    (user.folder / "files.tar").write_bytes(busybox())
    (user.folder / "empty").mkdir()
    write_layout(
        user.folder / "chart", [b"x"], config_type="application/vnd.cncf.helm.config.v1+json"
    )
    write_layout(user.folder / "many", [tarball((str(n),)) for n in range(257)])
    for reference, message in [
        (f"{registry.host}/missing", "check its name and its tag"),
        ("./files.tar", "cordon image import"),
        ("./empty", "not an OCI layout"),
        ("./chart", "no container image"),
        ("./many", "more than 256 layers"),
    ]:
        assert message in pull_failure(user, reference)
    assert "No such file" in user.refusal("image", "pull", "./missing", code=2)
    assert "not an image reference" in user.refusal("image", "pull", "Team/App", code=2)
    assert "with its tag" in user.refusal("exec", "--image", "ubuntu", "true", code=125)


def test_a_registry_that_lies(user, registry, front):
    direct = registry.push("honest", versioned("1"))
    reference, (layer,) = front.before(direct), registry.layers(direct)

    def enlarge(path, body):
        if "/manifests/" not in path:
            return body
        manifest = json.loads(body)
        manifest["layers"][0]["size"] = 17 << 30
        return json.dumps(manifest).encode()

    front.alter = enlarge
    assert "over 16 GiB" in pull_failure(user, reference)
    assert "digest" in pull_failure(user, f"{reference}@sha256:{registry.digest(direct)}")
    assert front.fetches(layer) == 0

    front.alter = lambda path, body: body[:-1] + b"!" if path.endswith(layer) else body
    assert "did not match" in pull_failure(user, reference)


def bomb():
    """A file of 3 GiB in some 100 KiB. Each frame of zstd has a MiB of zeros."""
    entry = tarfile.TarInfo("zeros")
    entry.size = 3 << 30
    return run("zstd", input=entry.tobuf()) + run("zstd", input=bytes(1 << 20)) * (3 << 10)


def many_entries():
    return run("zstd", input=tarfile.TarInfo(".").tobuf() * 1_000_000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (bomb, "layer 1: at zeros it unpacks to more than this image may"),
        (many_entries, "layer 1: it has more files than this image may have"),
        (lambda: tarball(("file", b"x" * 600))[:1100], "cannot unpack /file"),
        (lambda: b"just some text\n" * 100, "layer 1: it is not a tarball"),
        (lambda: tarball(("etc/.wh...",)), "names no file"),
    ],
    ids=["bomb", "many entries", "cut short", "text", "whiteout of the parent"],
)
def test_a_bad_layer(user, make, message):
    write_layout(user.folder / "bad", [make()])
    assert message in pull_failure(user, "./bad")
    assert user.downloads() == []


def test_layers_as_umoci_inserts_and_repacks_them(user):
    files = [("was-folder/a",), ("now-link/a",), ("target/a", b"kept\n")]
    layout = make_layout(user.folder / "layout", [busybox(*files)])
    image, bundle = f"{layout}:latest", user.folder / "bundle"
    run("umoci", "unpack", "--rootless", "--image", image, bundle)
    shutil.rmtree(bundle / "rootfs/was-folder")
    (bundle / "rootfs/was-folder").write_text("file\n")
    shutil.rmtree(bundle / "rootfs/now-link")
    (bundle / "rootfs/now-link").symlink_to("target")
    run("umoci", "repack", "--image", image, bundle)
    (user.folder / "last").write_text("inserted")
    (user.folder / "last").chmod(0o751)
    run("umoci", "insert", "--rootless", "--image", image, user.folder / "last", "/last")
    shown = user.ok(
        "exec", "--image", layout, "sh", "-c", "stat -c %a /last; cat /was-folder /now-link/a /last"
    )
    assert shown.split() == ["751", "file", "kept", "inserted"]


def test_a_registry_of_a_private_authority(user, registry, lab):
    registry.push("company", versioned("1"))
    with contextlib.closing(registry.serve_in(lab, 5445)) as twin:
        lab.admit(user)
        user.env.pop("SSL_CERT_FILE", None)
        assert "add its authority to upstream-ca.pem" in pull_failure(user, f"{twin.host}/company")
        shutil.copy(lab.folder / "authority.pem", user.home / "upstream-ca.pem")
        assert user.version(f"{twin.host}/company") == "1"


def test_a_hostile_layer_reaches_only_its_own_image(user):
    (user.folder / "precious").write_text("safe")
    hostile = tarball(
        (f"../../../../../../..{user.folder}/by-dots", b"x"),
        ("out", link(str(user.folder))),
        ("out/by-link", b"x"),
        ("out/.wh.precious",),
    )
    write_layout(user.folder / "hostile", [busybox(), hostile])
    assert user.ok("exec", "--image", "./hostile", "ls", user.folder).split() == [
        *("by-dots", "by-link")
    ]
    assert sorted(os.listdir(user.folder)) == ["cache", "home", "hostile", "precious"]


def test_only_unused_images_that_nobody_asked_for_are_collected(user, registry):
    reference = registry.push("collected", versioned("1"))
    kept = f"{reference}@sha256:{registry.digest(reference)}"
    user.create("old", "--image", reference).do("stop")
    user.ok("image", "pull", kept)
    (user.cache / "downloads/abandoned").mkdir()

    def names_after(days):
        then = time.time() - days * 86400
        for path in [*(user.cache / "origins").iterdir(), *user.downloads()]:
            os.utime(path, (then, then))
        return [row["name"].removeprefix(reference) for row in user.listing("image", "ls")]

    assert len(names_after(1)) == 2 and len(user.downloads()) == 1
    assert len(names_after(29)) == 2 and user.downloads() == []
    assert names_after(31) == [kept.removeprefix(reference)]
    user.ok("image", "rm", kept)
    assert user.images() == []
    assert user.ok("sandbox", "exec", "old", "cat", "/version") == "1"

    snapshot = user.ok("sandbox", "snapshot", "old")
    user.ok("sandbox", "rm", "old", "--keep-snapshots")
    user.create("new", "--from", snapshot)
    assert user.ok("sandbox", "exec", "new", "cat", "/version") == "1"


def test_what_a_job_has_left_is_swept_whatever_its_modes(installed):
    with shared_folder() as folder:
        user = Cordon(installed / "bin/cordon", folder, folder / "cache", as_ordinary_user(folder))
        user.listing("image", "ls")
        script = "mkdir -p $0/a/b; touch $0/a/b/file; chmod 555 $0/a/b; chmod 0 $0/a"
        run(*user.prefix, "sh", "-c", script, folder / "cache/v1/builds/left")
        user.listing("image", "ls")
        assert os.listdir(folder / "cache/v1/builds") == []


def test_tenants_get_only_what_the_operator_shares(user, registry, lab):
    settings = ("--config.user=app", "--config.workingdir=/srv")
    reference = registry.push("team/shared:1", [busybox(*ACCOUNTS)], *settings)
    layout = make_layout(user.folder / "layout", versioned("2"))
    digest = user.ok("image", "pull", reference)
    # With this in place of the image that has skopeo, a tenant's own pull fails at once.
    (user.cache / "names/cordon-builder").symlink_to(digest)
    outside = user.prefix
    with ServedLab(lab, user) as server:

        def refusal(image):
            return server.refusal("POST", "/v3/sandboxes", {"image": image})

        assert "400 source_failed" in refusal(reference)
        assert [job["status"] for job in server.get("/v1/images")["images"]] == ["failed"]
        assert "400 unsupported" in refusal(digest)
        for path in (str(layout), f"oci:{layout}"):
            assert "is not an image reference" in refusal(path)

        inside, user.prefix = user.prefix, outside
        user.ok("image", "pull", reference, "--shared")
        user.prefix = inside
        sandbox = server.create(image=reference)
        assert sandbox.answer["sandbox"]["image"] == reference
        assert sandbox.answer["session"]["cwd"] == "/srv"
        script = "echo $SUDO_USER $SUDO_UID $(id -u) $PWD"
        assert sandbox.sh(script, command="sh", sudo=True) == "app 1234 0 /srv"
        order = {"image": reference, "source": {"type": "git", "url": "https://open.lab.test/a"}}
        assert "the image needs git" in server.refusal("POST", "/v3/sandboxes", order)
        server.clear()


def test_a_tenants_jobs_are_refused_before_they_start(server):
    def upload(kind, settings, body=b"x", **whose):
        headers = {"Cordon-Image": json.dumps(settings)} if settings else {}
        return server.refusal("POST", f"/v1/image-{kind}s", body, headers=headers, **whose)

    secret = {"allow": {"api.lab.test": [INJECT]}}
    assert "Cordon-Image" in upload("build", None)
    assert "403" in upload("build", {"name": "a"}, role="approver")
    assert "own images" in upload("import", {"name": "base"})
    assert "must be a tarball" in upload("import", {"name": "a"}, b"")
    for file in ("/etc/passwd", "a/../../b"):
        assert "within the upload" in upload("build", {"name": "a", "file": file})
    assert "policy is refused" in upload("build", {"name": "a", "networkPolicy": secret})
    assert "not an image reference" in server.refusal("POST", "/v1/images", {"reference": "./a"})
    server.cli("tenant", "set", "small", "--snapshot-bytes", "10")
    assert "429 quota_exceeded" in upload("import", {"name": "a"}, b"x" * 11, tenant="small")
    server.cli("tenant", "set", "small", "--memory", "2G")
    assert "of memory" in upload("build", {"name": "a"}, tenant="small")
    assert (
        server.get("/v1/images")["images"]
        == server.get("/v1/images", tenant="small")["images"]
        == []
    )


def test_a_tenants_default_policy(server):
    def reaches(sandbox):
        return sandbox.sh("curl -s -o /dev/null -w %{http_code} http://api.lab.test/") == "200"

    file = server.cordon.folder / "default.json"
    file.write_text(json.dumps({"allow": {"api.lab.test": [INJECT]}}))
    refusal = server.cordon.refusal("tenant", "set", "acme", "--default-policy", file, code=2)
    assert "policy is refused" in refusal
    file.write_text(json.dumps({"allow": ["api.lab.test"]}))
    server.cli("tenant", "set", "acme", "--default-policy", file)
    earlier = server.create()
    assert not reaches(server.create(networkPolicy={"mode": "deny-all"}))
    server.cli("tenant", "set", "acme", "--no-default-policy")
    assert reaches(earlier) and not reaches(server.create())


def test_labels_name_a_service(user, registry):
    labels = ("cordon.start=sleep 1; echo up >/tmp/state", "cordon.ready=cat /tmp/state")
    reference = registry.push(
        "service", [busybox()], *(f"--config.label={each}" for each in labels)
    )
    assert user.ok("exec", "--image", reference, "cat", "/tmp/state") == "up"
