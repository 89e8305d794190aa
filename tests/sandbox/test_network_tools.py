"""Unmodified programs, with no proxy setting and no credential."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

import pytest
from lab import INJECT, TOKEN

PRIVATE = "https://private.lab.test"


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def publish_wheel(files):
    name = "greet-1.0-py3-none-any.whl"
    write(files / "simple/greet/index.html", f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(files / "simple/greet" / name, "w") as wheel:
        wheel.writestr("greet.py", "print('from pip')")
        wheel.writestr(
            "greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n"
        )
        wheel.writestr(
            "greet-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("greet-1.0.dist-info/RECORD", "")


def publish_npm(files):
    name = "@acme/greet"
    manifest = {"name": name, "version": "1.0.0"}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for file, text in (("package.json", json.dumps(manifest)), ("index.js", "from npm")):
            member = tarfile.TarInfo(f"package/{file}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    write(files / f"npm/{name}.tgz", packed.getvalue())
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    manifest["dist"] = {
        "tarball": f"{PRIVATE}/files/npm/{name}.tgz",
        "integrity": f"sha512-{digest}",
    }
    write(
        files / "npm" / name.replace("/", "%2F"),
        json.dumps(
            {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        ),
    )


def publish_deb(files):
    control = (
        "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: greets\n"
    )
    write(files / "deb/DEBIAN/control", control)
    write(files / "deb/opt/greet", "from apt")
    (files / "apt").mkdir()
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", "--build", files / "deb", files / "apt/greet.deb"],
        check=True,
        capture_output=True,
    )
    deb = (files / "apt/greet.deb").read_bytes()
    write(
        files / "apt/Packages",
        f"{control}Filename: greet.deb\nSize: {len(deb)}\n"
        f"SHA256: {hashlib.sha256(deb).hexdigest()}\n",
    )


@pytest.fixture(scope="module")
def published(lab):
    files = lab.folder / "files"
    write(files / "a.txt", "hello")
    for publish in (publish_wheel, publish_npm, publish_deb):
        publish(files)
    lab.commit("readme", "from git")


def apt(base):
    return (
        f"echo 'deb [trusted=yes] {base}/files/apt ./' | sudo tee /etc/apt/sources.list >/dev/null"
        " && sudo apt-get -qq update"
    )


PROGRAMS = {
    "curl": (f"curl -fsS --compressed {PRIVATE}/files/a.txt", "hello"),
    "curl passed through": (
        "curl -fsS --cacert lab-authority.pem https://open.lab.test/files/a.txt",
        "hello",
    ),
    "curl under sudo": (f"sudo curl -fsS {PRIVATE}/files/a.txt", "hello"),
    "git": (f"git clone -q {PRIVATE}/git clone && cat clone/readme", "from git"),
    "python": (
        f'python3 -c "import urllib.request as r; '
        f"print(r.urlopen('{PRIVATE}/files/a.txt').read())\"",
        "b'hello'",
    ),
    "node": (
        f"node -e \"require('https').get('{PRIVATE}/files/a.txt', r => r.pipe(process.stdout))\"",
        "hello",
    ),
    "pip": (
        f"pip install -q --no-compile --index-url {PRIVATE}/files/simple greet && python3 -m greet",
        "from pip",
    ),
    "apt": (
        f"{apt(PRIVATE)} && sudo apt-get -qq install greet >/dev/null && cat /opt/greet",
        "from apt",
    ),
    "apt over plain HTTP": (
        f"{apt('http://open.lab.test')} && apt-get -qq download greet && ls *.deb",
        "greet_1_all.deb",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_works_through_the_gateway(guest, lab, published, name):
    script, output = PROGRAMS[name]
    guest.follow({"private.lab.test": [INJECT], "open.lab.test": []})
    assert guest.box.sh(script) == output
    assert set(lab.headers_seen("authorization")) == (
        {f"Bearer {TOKEN}"} if PRIVATE in script else set()
    )


def test_the_server_refuses_a_guest_that_has_no_rule(guest, published):
    guest.follow({"private.lab.test": [{}]})
    assert guest.fetch(f"{PRIVATE}/files/a.txt").status == 401


def test_npm_gets_a_credential_for_one_scope(guest, lab, published):
    scope = {"match": {"path": {"startsWith": "/files/npm/@acme/"}}}
    guest.follow({"private.lab.test": [scope | INJECT, {"deny": True}]})
    install = f"npm install -s --no-audit --no-update-notifier --registry {PRIVATE}/files/npm/"
    script = f"cd $(mktemp -d) && {install} @acme/greet && cat node_modules/@acme/greet/index.js"
    assert guest.box.sh(script) == "from npm"
    assert guest.fetch(f"{PRIVATE}/files/npm/@other%2fgreet").status == 403
    assert [event["target"] for event in lab.seen("head")] == [
        "/files/npm/@acme%2Fgreet",
        "/files/npm/@acme/greet.tgz",
    ]
