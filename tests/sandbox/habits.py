"""What an agent does first in a sandbox, against package indexes that the lab serves."""

import base64
import hashlib
import io
import json
import tarfile
import time
import zipfile

from lab import INJECT, policy_text
from test_network_tools import PRIVATE, write

TOOLS = (
    "python python3 pip pip3 node npm npx uv uvx sudo ssh scp git curl wget unzip zip patch rg jq "
    "cc gcc g++ make xz bzip2 zstd file less"
)
INDEX, REGISTRY = f"{PRIVATE}/files/habits/simple", f"{PRIVATE}/files/habits/npm"
PIP_INSTALL = f"pip install -q --disable-pip-version-check --index-url {INDEX}"
NPM_INSTALL = f"npm install -g --no-audit --no-update-notifier --registry {REGISTRY}/"
EXTENSION = """#include <Python.h>
static struct PyModuleDef module = { PyModuleDef_HEAD_INIT, "fast", PY_VERSION };
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
# A build backend that needs nothing from an index. It compiles as setuptools does.
BACKEND = """import subprocess, sysconfig, zipfile
def build_wheel(folder, *_, **__):
    compiler, suffix = sysconfig.get_config_vars("LDSHARED", "EXT_SUFFIX")
    include = sysconfig.get_path("include")
    subprocess.run(f"{compiler} -fPIC -I{include} fast.c -o fast{suffix}", shell=True, check=True)
    with zipfile.ZipFile(f"{folder}/fast-1-py3-none-any.whl", "w") as wheel:
        wheel.write(f"fast{suffix}")
        for name in ("METADATA", "WHEEL", "RECORD"):
            wheel.write(f"fast-1.dist-info/{name}")
    return "fast-1-py3-none-any.whl"
"""
ADDON = """#include <node.h>
#include <uv.h>
NODE_MODULE_INIT() {
    auto version = v8::Integer::New(v8::Isolate::GetCurrent(), NODE_MAJOR_VERSION);
    exports->Set(context, 0, version).Check();
}
"""


def tarball(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size, member.mtime = len(text), int(time.time())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def dist_info(name, version, files):
    folder = f"{name}-{version}.dist-info"
    files = files | {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{folder}/RECORD"
    return files | {record: "".join(f"{path},,\n" for path in [*files, record])}


def wheel(name, version):
    """Its command prints its version, and Python's."""
    source = f"import sys\ndef main(): print({version}, '%d.%d' % sys.version_info[:2])"
    files = {
        f"{name}/__init__.py": source,
        f"{name}-{version}.dist-info/entry_points.txt": f"[console_scripts]\n{name}={name}:main",
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in dist_info(name, version, files).items():
            archive.writestr(path, text)
    return packed.getvalue()


def publish_python(folder, name, files):
    for file, data in files.items():
        write(folder / "simple" / name / file, data)
    links = "".join(f'<a href="{file}">{file}</a>' for file in files)
    write(folder / "simple" / name / "index.html", f"<!DOCTYPE html>{links}")


def publish_npm(folder, name, source, **files):
    """Two versions. VERSION in its command's source stands for each."""
    command, versions = name.rpartition("/")[2], {}
    for version in ("1.0.0", "2.0.0"):
        manifest = {"name": name, "version": version, "bin": {command: "main.js"}}
        main = "#!/usr/bin/env node\n" + source.replace("VERSION", version[0])
        data = tarball("package", {"package.json": json.dumps(manifest), "main.js": main, **files})
        write(folder / f"npm/{command}-{version}.tgz", data)
        digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": f"{REGISTRY}/{command}-{version}.tgz", "integrity": f"sha512-{digest}"}
        versions[version] = manifest | {"dist": dist}
    listing = {"name": name, "dist-tags": {"latest": "2.0.0"}, "versions": versions}
    write(folder / "npm" / name.replace("/", "%2f"), json.dumps(listing))


def publish(lab):
    folder = lab.folder / "files/habits"
    for name in ("pyone", "pytwo", "pythree", "pyfour", "pyfive", "pysix"):
        wheels = {f"{name}-{it}-py3-none-any.whl": wheel(name, it) for it in (1, 2)}
        publish_python(folder, name, wheels)
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    source = {"pyproject.toml": project, "backend.py": BACKEND, "fast.c": EXTENSION}
    sdist = tarball("fast-1", source | dist_info("fast", 1, {}))
    publish_python(folder, "fast", {"fast-1.tar.gz": sdist})

    for name in ("jsone", "jstwo"):
        publish_npm(folder, name, "console.log(VERSION, parseInt(process.versions.node))")
    gyp = json.dumps({"targets": [{"target_name": "addon", "sources": ["addon.cc"]}]})
    loader = "console.log(require('./build/Release/addon')[0])"
    publish_npm(folder, "addon", loader, **{"binding.gyp": gyp, "addon.cc": ADDON})


def create_box(lab, cordon, image):
    """The indexes need a credential, so each client must also trust the gateway."""
    publish(lab)
    (cordon.folder / "policy.json").write_text(policy_text({"private.lab.test": [INJECT]}))
    return lab.admit(cordon).create(image, "--image", image, "--policy", "policy.json")


def run(box, line, *flags):
    """With no shell."""
    return box.cordon.ok("sandbox", "exec", box.name, *flags, "--", *line.split())


def check_tools_are_found(box):
    """The same file for each name, however a command is started."""
    which = f"which {TOOLS}"
    found = run(box, which)
    assert len(found.splitlines()) == len(TOOLS.split())
    assert run(box, which, "--user", "root") == found
    for start in ("bash -c", "bash -lc", "sudo sh -c", "sudo su - -c", "env -i bash -c"):
        assert box.sh(f"{start} '{which}'") == found, start
