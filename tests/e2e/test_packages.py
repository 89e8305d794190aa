"""The Node and Python packages, installed in an empty folder, on the refunds example."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILDS, ROOT

NODE_BIN = ROOT / ".deps/node/bin"
REFUNDED = [{"id": "o-1", "refunded": True}, {"id": "o-3", "refunded": True}]


def output_of(*command, cwd, **env):
    env = os.environ | {"PATH": f"{NODE_BIN}:{os.environ['PATH']}"} | env
    # A build from source is sooner done without the optimiser.
    env |= dict.fromkeys(("CMAKE_BUILD_TYPE", "SKBUILD_CMAKE_BUILD_TYPE"), "Debug")
    for name in ("PYTHONPATH", "MAKEFLAGS"):
        env.pop(name, None)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built(pattern):
    return max(
        (BUILDS["release"] / "packages").glob(pattern), key=lambda path: path.stat().st_mtime
    )


def npm_install(folder, package, *flags):
    shutil.copytree(ROOT / "examples/refunds", folder, dirs_exist_ok=True)
    (folder / "package.json").write_text("{}")
    output_of("npm", "install", "--no-audit", "--no-fund", *flags, package, cwd=folder)
    return [NODE_BIN / "node", folder / "host.mjs"]


def pip_install(folder, package, *flags):
    shutil.copytree(ROOT / "examples/refunds", folder, dirs_exist_ok=True)
    output_of(sys.executable, "-m", "venv", "venv", cwd=folder)
    output_of(folder / "venv/bin/pip", "install", *flags, package, cwd=folder)
    return [folder / "venv/bin/python", folder / "host.py"]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    return {
        "node": npm_install(folder("node"), built("*.tgz"), "--offline", "--ignore-scripts"),
        "python": pip_install(folder("python"), built("*.whl"), "--no-index"),
    }


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the files as they are now, whether or not they have been committed."""
    folder = tmp_path_factory.mktemp("repository")
    output_of("git", "init", "--quiet", cwd=folder)
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}")
    output_of(*git, "add", "--all", cwd=ROOT)
    output_of(
        *git,
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.invalid",
        "commit",
        "--message=t",
        cwd=ROOT,
    )
    return f"git+file://{folder}"


def pause_and_finish(first, second, folder):
    # With no PATH, there is no compiler either.
    token = output_of(*first, cwd=folder, PATH="").strip()
    assert not (folder / "refunds.log").exists()
    for _ in range(2):
        assert json.loads(output_of(*second, token, cwd=folder, PATH="")) == REFUNDED
    refunds = [json.loads(line) for line in (folder / "refunds.log").read_text().splitlines()]
    assert sorted((refund["id"], refund["cents"]) for refund in refunds) == [
        ("o-1", 4200),
        ("o-3", 750),
    ]


@pytest.mark.parametrize("second", ["node", "python"])
@pytest.mark.parametrize("first", ["node", "python"])
def test_a_run_paused_in_one_language_resumes_in_either(hosts, tmp_path, first, second):
    pause_and_finish(hosts[first], hosts[second], tmp_path)


@pytest.mark.parametrize("first", ["node", "python"])
def test_the_command_resumes_a_packages_run(hosts, release, first):
    token = output_of(*hosts[first], cwd=release.folder).strip()
    tools = ROOT / "examples/refunds/tools.json"
    (release.folder / "home").mkdir(mode=0o700)
    (release.folder / "home/cordon.db").symlink_to("../refunds.db")
    assert release.json("resume", token, "--tools", tools, "--approve", "all")["value"] == REFUNDED


def test_scope_and_values_mean_the_same_in_both(hosts, tmp_path):
    pause = """
        import { createRunner, getHostFunctionContext, Store } from "@cordon/sdk";
        const store = new Store(process.argv[1]);
        const get = () => new Map([[2n ** 64n, new Date(0)]]);
        const ask = () => getHostFunctionContext().interrupt(new Set([1]));
        const paused = await createRunner({ store, continuationAudience: "é" }).run({
          source: "return [await t.get(), await t.ask()]",
          hostFunctions: { t: { get, ask } },
          continuationContext: { user: "zoë", roles: new Set(["b", "a"]), 10: 5, 9: 1e-7 },
        });
        console.log(paused.continuation, paused.interruptions[0].id);"""
    resume = """import cordon, sys; print(cordon.run(
        store=cordon.Store(sys.argv[1]),
        audience="é",
        context={"10": 5.0, "9": 1e-7, "roles": {"a", "b"}, "user": "zoë"},
        host_functions={"t.get": print, "t.ask": lambda: cordon.get_context().resume.payload},
        continuation=sys.argv[2],
        resolutions=[cordon.approve(sys.argv[3])],
    ).value)"""
    (node, script), store = hosts["node"], tmp_path / "runs.db"
    paused = output_of(node, "--input-type=module", "-e", pause, store, cwd=script.parent).split()
    epoch = "datetime.datetime(1970, 1, 1, 0, 0, tzinfo=datetime.timezone.utc)"
    assert (
        output_of(hosts["python"][0], "-c", resume, store, *paused, cwd=tmp_path)
        == f"[{{{2**64}: {epoch}}}, {{1}}]\n"
    )


def test_the_packages_need_only_libc_and_name_no_path_of_this_machine(hosts):
    modules = [
        next(hosts["node"][1].parent.glob("node_modules/@cordon/sdk/native/cordon.node")),
        next(hosts["python"][1].parent.glob("venv/lib/*/site-packages/cordon/_native.abi3.so")),
    ]
    for module in modules:
        needed = re.findall(r"NEEDED +(lib\w+)", output_of("objdump", "-p", module, cwd="/"))
        assert set(needed) <= {"libc", "libm"}
        assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", module.read_bytes()))) <= 34
        assert len(output_of("nm", "-D", "--defined-only", module, cwd="/").splitlines()) <= 2
        assert str(ROOT).encode() not in module.read_bytes()


def test_the_tarball_has_the_hook_for_vercels_clients(hosts, tmp_path):
    node, program = hosts["node"][:2]
    client = tmp_path / "client"
    (client / "dist").mkdir(parents=True)
    (client / "package.json").write_text('{"name": "@vercel/sandbox", "type": "module"}')
    (client / "dist/session.js").write_text(
        "export class Session { routes = [{ port: 80, url: 'http://ours' }]; domain() {} }"
    )
    source = (
        f"import('{client}/dist/session.js').then(m => console.log(new m.Session().domain(80)))"
    )
    words = ["--import", "@cordon/sdk/vercel", "--eval", source]
    assert output_of(node, *words, cwd=program.parent) == "http://ours\n"


def test_a_typed_program_compiles_against_the_tarball(hosts):
    folder = hosts["node"][1].parent
    shutil.copy(ROOT / "tests/programs/uses_sdk.mts", folder)
    tools = ROOT / ".deps/npm/node_modules"
    flags = [
        "--strict",
        "--exactOptionalPropertyTypes",
        "--module",
        "nodenext",
        "--target",
        "es2022",
    ]
    output_of(tools / ".bin/tsc", *flags, "--lib", "es2023,dom", "uses_sdk.mts", cwd=folder)
    assert output_of(NODE_BIN / "node", "uses_sdk.mjs", cwd=folder) == "approved\n"


@pytest.mark.parametrize(
    ("page", "host", "printed"),
    [
        ("docs/reference/node.md", "node", "o-1"),
        ("docs/reference/python.md", "python", "o-1"),
        ("sdk/node/README.md", "node", "42"),
        ("sdk/python/README.md", "python", "42"),
        ("README.md", "node", "42"),
        ("README.md", "python", "42"),
    ],
)
def test_the_examples_in_the_docs(hosts, tmp_path, page, host, printed):
    program, script = hosts[host]
    code, *_ = re.findall(
        f"```{'js' if host == 'node' else host}\n(.*?)```", (ROOT / page).read_text(), re.S
    )
    example = script.with_stem("example")
    example.write_text(code)
    assert output_of(program, example, cwd=tmp_path) == f"{printed}\n"


def test_every_manifest_has_the_librarys_version():
    (version,) = re.findall(r'CORDON_VERSION "(.*)"', (ROOT / "include/cordon.h").read_text())
    for manifest in ("package.json", "sdk/node/package.json", "sdk/python/pyproject.toml"):
        assert re.findall(
            r'^ *"?version"? ?[:=] "(.*)"', Path(ROOT, manifest).read_text(), re.M
        ) == [version]


def test_npm_installs_from_a_git_url(git_url, tmp_path):
    host = npm_install(tmp_path, git_url)
    pause_and_finish(host, host, tmp_path)


def test_pip_installs_from_a_git_url(git_url, tmp_path):
    host = pip_install(tmp_path, f"{git_url}#subdirectory=sdk/python")
    pause_and_finish(host, host, tmp_path)
