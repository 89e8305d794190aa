"""Dockerfiles. The first builds the image `cordon-builder`, unless the tests' cache has it."""

import contextlib
import json
import mmap
import os
import re
import shutil
from pathlib import Path

import pytest
from containers import Registry, busybox, run
from lab import INJECT, TOKEN, policy_text

pytestmark = pytest.mark.deadline(1800)

STAGES = """\
# syntax=docker/dockerfile:1
ARG REGISTRY
ARG TAG=1
FROM ${REGISTRY}/missing AS unused

FROM ${REGISTRY}/busybox:${TAG} AS first
ARG GREETING=none
RUN echo "ran the first step"; \\
    # FROM a comment
    echo "$GREETING" >/greeting; cat /proc/sys/kernel/random/uuid >/once
COPY <<END /here
FROM a here-document
END

FROM ${REGISTRY}/busybox:${TAG}
COPY --from=first /greeting /here /once /
COPY --link --chown=7 . /app
ENV MODE="a b"
WORKDIR /app
USER 7
"""
IGNORED = "# Secrets\n.env\n**/*.log\n\nbig\n!big/kept\n"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    started = Registry(tmp_path_factory.mktemp("registry"), needs_login=True)
    started.push("busybox:1", [busybox()], "--config.env=PATH=/bin")
    yield started
    started.close()


@pytest.fixture
def user(cordon, cache, registry, builder):
    cordon.env["HOME"] = str(cordon.folder)
    registry.write_credentials(cordon.folder / ".docker")

    def write(files):
        for name, text in files.items():
            path = cordon.folder / "app" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())

    def build(*flags):
        done = cordon("image", "build", *flags, "./app")
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip(), done.stderr

    cordon.write, cordon.build = write, build
    cordon.sh = lambda image, script: cordon.ok("exec", "--image", image, "sh", "-c", script)
    return cordon


def test_stages_arguments_ignored_files_and_the_cache(user, registry):
    files = ["main.py", ".env", "sub/a.log", "sub/a.txt", "big/gone", "big/kept"]
    user.write({"Dockerfile": STAGES, ".dockerignore": IGNORED} | dict.fromkeys(files, "x"))
    flags = ("--build-arg", f"REGISTRY={registry.host}", "--build-arg", "GREETING=$(it's)")
    first, log = user.build("-f", "app/Dockerfile", "--tag", "app", *flags)
    assert "\nran the first step\n" in log
    assert user.sh("app", "cat /greeting /here; echo $MODE; id -u; find . | sort").splitlines() == [
        *("$(it's)", "FROM a here-document", "a b", "7"),
        *(".", "./.dockerignore", "./Dockerfile", "./big", "./big/kept", "./main.py"),
        *("./sub", "./sub/a.txt"),
    ]

    user.write({".env": "changed", "big/new": "x", "main.py": "x"})
    again, log = user.build("--tag", "team/app:2", *flags)
    assert (again, "STEP" in log) == (first, False)
    assert user.sh("team/app:2", "cat main.py") == "x"

    user.write({"main.py": "changed"})
    second, log = user.build("--tag", "app", *flags)
    assert "Using cache" in log and "\nran the first step\n" not in log
    assert user.sh("app", "cat main.py") == "changed"
    assert user.sh(second, "cat /once") == user.sh(first, "cat /once")

    stage, log = user.build("--target", "FIRST", "--no-cache", *flags)
    assert "\nran the first step\n" in log
    assert user.sh(stage, "test -e /app || id -u") == "0"


def test_a_step_that_fails_makes_no_image_and_keeps_the_steps_before(user, registry):
    start = f"FROM {registry.host}/busybox:1\nRUN echo ran early\n"
    user.write({"Dockerfile": start + "RUN wget -q http://api.lab.test/\n"})
    done = user("image", "build", "--tag", "broken", "./app")
    assert (done.returncode, done.stdout) == (1, b"")
    assert "the build failed" in done.stderr and "--allow api.lab.test" in done.stderr
    assert "broken" not in [row["name"] for row in user.listing("image", "ls")]

    # As Windows saves it.
    user.write({"Dockerfile": "\ufeff" + (start + "ENV A=\\\nb\n").replace("\n", "\r\n")})
    image, log = user.build()
    assert "\nran early\n" not in log
    assert user.sh(image, "echo $A") == "b"


def test_a_new_image_under_a_tag_is_built_on(user, registry):
    reference = registry.push("moving", [busybox(("version", b"1"))])
    user.write({"Dockerfile": f"FROM scratch\nCOPY --from={reference} / /\n"})
    assert user.sh(user.build()[0], "cat /version") == "1"
    registry.push("moving", [busybox(("version", b"2"))])
    assert user.sh(user.build()[0], "cat /version") == "2"


def test_dockers_onbuild_is_run(user, registry):
    reference = registry.push("onbuild", [busybox()])
    saved = user.folder / "saved"
    copy = (
        "skopeo",
        "--insecure-policy",
        "copy",
        "--authfile",
        user.folder / ".docker/config.json",
    )
    run(*copy, "--src-tls-verify=false", "--format=v2s2", f"docker://{reference}", f"dir:{saved}")
    manifest = json.loads((saved / "manifest.json").read_text())
    config = json.loads((saved / manifest["config"]["digest"][7:]).read_text())
    text = json.dumps(config | {"config": {"OnBuild": ["ENV FROM_BASE=yes"]}}).encode()
    digest = run("sha256sum", input=text).decode()[:64]
    (saved / digest).write_bytes(text)
    manifest["config"] |= {"digest": f"sha256:{digest}", "size": len(text)}
    (saved / "manifest.json").write_text(json.dumps(manifest))
    run(*copy, "--dest-tls-verify=false", f"dir:{saved}", f"docker://{reference}")

    user.write({"Dockerfile": f"FROM {reference}\nENV OWN=yes\n"})
    assert user.sh(user.build()[0], "echo $FROM_BASE $OWN") == "yes yes"


def test_an_earlier_build_is_a_base(user, registry):
    steps = 'ENV KEPT=yes\nONBUILD ENV TRIGGERED=yes\nSHELL ["env", "BY=shell", "sh", "-c"]\n'
    steps += "RUN echo a >file; busybox ln file twin; busybox chmod 4755 file\n"
    steps += "RUN mkdir -p /run/server /etc/profile.d; echo root:x:0:0::/: >/etc/passwd\n"
    user.write({"Dockerfile": f"FROM {registry.host}/busybox:1\n{steps}"})
    user.build("-t", "parent")
    step = "echo $KEPT $TRIGGERED $BY $(cat /etc/passwd; find /run/* /etc/profile.d/ -name '*.sh'"
    step += " -o -name server) >own"
    user.write({"Dockerfile": f"FROM parent:latest\nRUN {step}\n"})
    output = user.sh(user.build()[0], "cat /own; stat -c '%h %a' /twin")
    assert output.split() == ["yes", "yes", "shell", "root:x:0:0::/:", "/run/server", "2", "4755"]


def test_an_edited_here_document_is_run_again(user, registry):
    for word in ("one", "two"):
        step = f"RUN <<EOF\necho {word} >/f\nEOF\nRUN cat <<'A' >>/f\n${word}\nA\n"
        step += "RUN <<B\n#!/bin/sh\necho script >>/f\nB\n"
        user.write({"Dockerfile": f"FROM {registry.host}/busybox:1\nARG V=1\n{step}"})
        assert user.sh(user.build()[0], "cat /f").split() == [word, f"${word}", "script"]


def test_mounts_and_what_a_step_leaves_running(user, registry):
    start = f"FROM {registry.host}/busybox:1"
    steps = [
        f"{start} AS First\nRUN echo mounted >/file\n{start}",
        "RUN --mount=type=bind,\\\nfrom=first,target=/first --mount=type=cache,target=/cache \\",
        "    cp /first/file /cache; busybox setsid busybox sleep 1000 &",
        "RUN --mount=type=cache,target=/cache cp /cache/file /",
        "RUN busybox ps | busybox grep 100[0] || echo alone >>/file",
    ]
    user.write({"Dockerfile": "\n".join(steps)})
    assert user.sh(user.build()[0], "cat /file").split() == ["mounted", "alone"]


def test_the_network_of_steps(user, lab):
    user.ok("image", "import", "small", "-", stdin=busybox())
    lab.admit(user)
    lab.forget()
    (lab.folder / "files").mkdir(exist_ok=True)
    (user.folder / "policy.json").write_text(policy_text({"api.lab.test": []}))
    steps = "RUN wget -q http://api.lab.test/open\n"
    steps += "RUN --network=none ! wget -q http://api.lab.test/closed\n"
    steps += "ADD http://api.lab.test/files/added /added\n"
    user.write({"Dockerfile": f"FROM small\n{steps}"})
    for text in ("one", "two"):
        (lab.folder / "files/added").write_text(text)
        assert user.sh(user.build("--policy", "policy.json")[0], "cat /added") == text
    asked = [request["target"] for request in lab.seen("request")]
    assert asked.count("/open") == 1 and "/closed" not in asked


def test_the_log_comes_while_a_step_runs(user, registry):
    step = "RUN echo started; busybox sleep 1000"
    user.write({"Dockerfile": f"FROM {registry.host}/busybox:1\n{step}\n"})
    with user.start("image", "build", "./app") as build:
        assert b"started\n" in build.stderr
        build.terminate()


def import_with(user, program):
    libraries = re.findall(r"(/\S+) \(", run("ldd", f"/usr/bin/{program}").decode())
    paths = [*libraries, f"/usr/bin/{program}"]
    files = [(path, Path(path).read_bytes(), {"mode": 0o755}) for path in paths]
    user.ok("image", "import", f"with-{program}", "-", stdin=busybox(*files))


def test_steps_trust_the_private_authority_under_a_policy_without_rules(user, lab):
    import_with(user, "wget")
    lab.admit(user)
    shutil.copy(lab.folder / "authority.pem", user.home / "upstream-ca.pem")
    (user.folder / "policy.json").write_text(policy_text({"api.lab.test": []}))
    step = "RUN /usr/bin/wget -O /answer https://api.lab.test/echo"
    user.write({"Dockerfile": f"FROM with-wget\n{step}\n"})
    assert "Wget" in user.sh(user.build("--policy", "policy.json")[0], "cat /answer")


def test_a_brokered_credential_enters_no_layer(user, lab, cache):
    import_with(user, "curl")
    lab.admit(user)
    lab.forget()
    (user.folder / "policy.json").write_text(policy_text({"api.lab.test": [INJECT]}))
    steps = "FROM with-curl AS own\nENV CURL_CA_BUNDLE=/own.pem WGETRC=/own\n"
    steps += "FROM own\nRUN test $WGETRC = /own && curl -fsS https://api.lab.test/echo >/answer\n"
    user.write({"Dockerfile": steps})
    image, log = user.build("--policy", "policy.json")
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]
    assert "authorization" in user.sh(image, "cat /answer")
    leftovers = "env | busybox grep /dev/shm; find /usr /etc -name '*.crt'"
    assert user.sh(image, leftovers) == ""
    assert user.sh(image, "echo $CURL_CA_BUNDLE") == "/own.pem"

    stored = [cache / "v1/images" / image, *(cache / "v1/builds").iterdir()]
    assert TOKEN not in log
    assert not any(has_bytes(file, TOKEN.encode()) for file in stored)
    assert has_bytes(stored[0], b"Bearer " + b"*" * len(TOKEN))


def has_bytes(file, wanted):
    """Among the parts of a sparse file that are stored."""
    with open(file, "rb") as disk, mmap.mmap(disk.fileno(), 0, prot=mmap.PROT_READ) as memory:
        end = 0
        with contextlib.suppress(OSError):
            while True:
                start = os.lseek(disk.fileno(), end, os.SEEK_DATA)
                end = os.lseek(disk.fileno(), start, os.SEEK_HOLE)
                if memory.find(wanted, start, end) >= 0:
                    return True
    return False
