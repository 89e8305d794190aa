"""Debian's Docker, FUSE and Chromium in a guest. Building their image needs a Debian mirror."""

import json
import shutil

import pytest
from conftest import RELEASE, Cordon
from lab import INJECT, LISTED, MASKED, SIX, TOKEN, UNLISTED, policy_text

pytestmark = pytest.mark.deadline(1800)

PACKAGES = "bindfs,busybox-static,chromium,docker.io,fuse3,kmod"
ALLOW = {"api.lab.test": [INJECT], "open.lab.test:*": [], f"[{SIX}]:8080": []}
LOAD = "chromium --headless --dump-dom"
START_DOCKER = """dockerd >/var/log/dockerd.log 2>&1 &
until grep -q 'API listen' /var/log/dockerd.log; do kill -0 $! || exit 1; sleep 1; done"""
IMPORT_BUSYBOX = """mkdir -p root/bin && cp /bin/busybox root/bin &&
chroot root /bin/busybox --install -s /bin && tar -C root -c . | docker import - busybox"""


@pytest.fixture(scope="module")
def image(cache, tmp_path_factory):
    builder = Cordon(RELEASE / "cordon", tmp_path_factory.mktemp("build"), cache)
    if "programs" not in [each["name"] for each in builder.listing("image", "ls")]:
        builder.ok("image", "build", "programs", "--package", PACKAGES)
    return "programs"


@pytest.fixture
def box(cordon, lab, image):
    """Of the default size. Only the operator's file makes anything trust the lab's servers."""
    lab.forget()
    lab.admit(cordon).prefix += ["env", "--unset=SSL_CERT_FILE"]
    cordon.home.mkdir(mode=0o700)
    shutil.copy(lab.folder / "authority.pem", cordon.home / "upstream-ca.pem")
    (cordon.folder / "policy.json").write_text(policy_text(ALLOW))
    return cordon.create("box", "--image", image, "--policy", "policy.json")


def test_an_ordinary_user_mounts_with_fuse(box):
    script = "mkdir a b && bindfs --no-allow-other a b && echo through >b/file && cat a/file"
    assert box.sh(f"{script} && stat -fc %T b") == "through\nfuseblk"
    box.do("stop")
    assert box.sh("cat a/file; ls b") == "through"


def test_the_images_modprobe_loads_what_the_kernel_has(box):
    assert box.sh("sudo modprobe -a overlay br_netfilter && ls -d /proc/sys/net/bridge")
    assert "-P PREROUTING ACCEPT" in box.sh("sudo iptables-legacy -t nat -S")
    assert box("sudo modprobe btrfs").returncode == 1


def test_docker_keeps_its_files_and_its_containers_pass_the_gateway(box, lab):
    def as_root(script):
        return box.sh(script, "--user", "root")

    as_root(f"{START_DOCKER}; {IMPORT_BUSYBOX}")
    assert as_root("docker info -f '{{.Driver}}'") == "overlay2"
    as_root("docker run --name kept -v data:/data busybox sh -c 'rm /bin/vi; echo a >/data/file'")

    # Each URL's status, or "none" if it has no address.
    get = """get() { wget -SO /dev/null $1 2>&1 | grep -om1 'HTTP/1.1 ...' || echo none; }; """
    urls = ["open.lab.test", "other.lab.test", f"{UNLISTED}:8080"]
    script = json.dumps(get + "; ".join(f"get http://{url}/" for url in urls)).replace("$", r"\$")
    statuses = ["HTTP/1.1 200", "none", "HTTP/1.1 403"]
    assert as_root(f"docker run --rm busybox sh -c {script}").splitlines() == statuses
    as_root("docker network create --ipv6 --subnet fd00:1::/64 own")
    assert as_root(f"docker run --rm --net own busybox sh -c {script}").splitlines() == statuses
    as_root(f"docker run --rm --net own busybox wget -qO- 'http://[{SIX}]:8080/'")
    assert [event["address"] for event in lab.seen("connection")] == [LISTED, LISTED, SIX]
    assert "other.lab.test" in box.do("network")

    as_root("docker network create --internal closed")
    script = f"timeout 10 wget http://{UNLISTED}:8081/ 2>&1; echo $?"
    assert as_root(f"docker run --rm --net closed busybox sh -c '({script})'").endswith("143")
    assert ":8081" not in box.do("network")
    assert MASKED in box.sh("curl -fsS https://api.lab.test/")
    lab.forget()

    # The image's own curl, with the guest's bundle.
    mounts = "-v /usr:/usr:ro -v /usr/lib:/lib:ro -v /usr/lib64:/lib64:ro -v /etc/ssl:/etc/ssl:ro"
    assert MASKED in as_root(f"docker run --rm {mounts} busybox curl -fsS https://api.lab.test/")
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]

    as_root("docker run -d --name web --net own -p 8000:80 -v data:/data busybox httpd -fh /data")
    assert as_root("curl -fsS --retry 9 --retry-all-errors localhost:8000/file") == "a"
    assert as_root("docker run --rm --net own busybox wget -qO- http://web/file") == "a"

    box.do("stop")
    as_root(f"rm /var/log/dockerd.log; {START_DOCKER}")
    assert "D /bin/vi" in as_root("docker diff kept")
    script = "cat /data/file && wget -qO /dev/null http://open.lab.test/"
    assert as_root(f"docker run --rm -v data:/data busybox sh -c '{script}'") == "a"


def test_chromium_loads_pages_with_and_without_a_credential(box, lab):
    assert f"Bearer {MASKED}" in box.sh(f"{LOAD} https://api.lab.test/page")
    assert set(lab.headers_seen("authorization")) == {f"Bearer {TOKEN}"}
    assert '"target": "/passed"' in box.sh(f"{LOAD} https://open.lab.test/passed")


def test_chromium_still_refuses_an_impostor(box, lab):
    done = box(f"{LOAD} https://open.lab.test:9443/")
    assert "ERR_CERT_AUTHORITY_INVALID" in done.stderr, done.stderr[-2500:]
    assert lab.seen("connection") and lab.seen("request") == []
