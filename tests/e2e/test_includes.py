"""The checks of includes and of C style that scripts/lint.sh runs, on small made-up trees."""

import subprocess

import pytest
from conftest import ROOT


def findings_of(script, *arguments, cwd=None):
    command = [ROOT / "scripts" / script, *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == (1 if done.stdout else 0), done
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def check(tmp_path):
    def check(files):
        (tmp_path / "src").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return findings_of("check_includes.py", tmp_path)

    return check


@pytest.mark.parametrize("folder", ["api/vercel", "cli", "server", "service"])
def test_only_the_service_makes_requests_of_a_machine(check, folder):
    client = "int exec_start(const struct machine *machine);\nint exec_next(struct exec *exec);\n"
    code = "/* exec_start() */\nint f(void) { return exec_next(0) + exec_start(0); }\n"
    findings = check({"src/sandbox/exec.h": client, f"src/{folder}/a.c": code})
    rule = f"src/{folder.split('/')[0]} may reach a machine only through the service"
    refusal = [f"src/{folder}/a.c:2: calls exec_start(): {rule}"]
    assert findings == ([] if folder == "service" else refusal)


def test_a_struct_name_has_one_definition(check):
    files = {
        "src/base/a.c": "struct job {\n};\n",
        "src/cli/b.c": "struct job;\nstruct task {\n};\n",
    }
    assert check(files) == []
    files["src/worker/c.c"] = "\nstatic struct job {\n} jobs[2];\n"
    assert check(files) == ["src/worker/c.c:2: struct job is also defined at src/base/a.c:1"]


def one_include(source, target):
    return {source: f'\n#include "{target.partition("/")[2]}"\n', target: ""}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("src/cli/a.c", "src/api/mcp/b.h"),
        ("src/cli/a.c", "src/server/b.h"),
        ("sdk/node/addon/a.c", "sdk/bridge/b.h"),
        ("src/api/vercel/a.c", "src/api/b.h"),
        ("src/api/vercel/a.c", "src/api/vercel/files/b.h"),
        ("src/api/vercel/a.c", "src/service/runs/b.h"),
        ("src/service/runs/a.c", "src/store/b.h"),
        ("src/tools/a.c", "src/script/b.h"),
        ("src/store/a.c", "src/store/database.h"),
        ("src/base/a.c", "include/cordon.h"),
        ("src/worker/intl/a.c", "src/worker/b.h"),
        ("src/gateway/a.c", "src/policy/b.h"),
        ("src/guest/a.c", "src/base/b.h"),
    ],
)
def test_allowed(check, source, target):
    assert check(one_include(source, target)) == []


@pytest.mark.parametrize(
    ("source", "target", "rule"),
    [
        ("src/api/a.c", "src/server/b.h", "points up, from adapters to programs"),
        ("src/service/a.c", "src/api/b.h", "points up, from service to adapters"),
        ("src/sandbox/vmm/a.c", "src/service/b.h", "points up, from engines to service"),
        ("src/blobs/a.c", "src/image/b.h", "points up, from state to engines"),
        ("src/schema/a.c", "src/store/b.h", "points up, from protocols to state"),
        ("src/base/a.h", "src/http/b.h", "points up, from base to protocols"),
        ("include/a.h", "src/http/b.h", "points up, from base to protocols"),
        ("src/script/a.c", "src/worker/b.h", "nothing may include jailed src/worker"),
        ("src/guest/a.c", "src/gateway/b.h", "nothing may include jailed src/gateway"),
        ("src/guest/a.c", "src/store/b.h", "jailed src/guest may include only protocols and base"),
        ("src/api/piston/a.c", "src/api/vercel/b.h", "one API may not include another"),
        ("src/api/mcp/x/a.c", "src/api/vercel/x/b.h", "one API may not include another"),
        ("src/cli/a.c", "src/store/b.h", "src/cli may reach the state only through the service"),
        ("src/api/x/a.c", "src/blobs/b.h", "src/api may reach the state only through the service"),
        (
            "src/server/a.c",
            "src/store/b.h",
            "src/server may reach the state only through the service",
        ),
        ("src/service/a.c", "src/store/database.h", "only src/store may use the database"),
    ],
)
def test_refused(check, source, target, rule):
    name = target.partition("/")[2]
    assert check(one_include(source, target)) == [f"{source}:2: includes {name}: {rule}"]


@pytest.mark.parametrize(
    "line",
    [
        "#include <cli/b.h>",
        '#include "../cli/b.h"',
        '#include "base/../cli/b.h"',
        '  #  include"cli/b.h" // why',
        '/* why */ #include "cli/b.h"',
    ],
)
def test_every_spelling_counts(check, line):
    (finding,) = check({"src/base/a.c": f'char *a = "/*";\n{line}\n/* */', "src/cli/b.h": ""})
    assert finding.startswith("src/base/a.c:2: ") and "points up" in finding


def test_comments_and_others_headers_do_not_count(check):
    text = '/*\n#include "cli/b.h"\n*/\n// #include "cli/b.h"\n#include <event2/http.h>\n'
    assert check({"src/base/a.c": text, "src/cli/b.h": "", "sdk/node_modules/x/a.h": ""}) == []


def test_sqlite_is_for_the_store(check):
    files = dict.fromkeys(("src/store/a.c", "src/blobs/a.c"), "#include <sqlite3.h>\n")
    assert check(files) == [
        "src/blobs/a.c:1: includes sqlite3.h: only src/store may use the database"
    ]


def test_a_folder_in_no_row(check):
    files = {"src/basement/a.c": "", "src/basement/b.c": "", "tests/b.h": ""}
    assert check(files | {"src/cli/a.c": '#include "../../tests/b.h"'}) == [
        "src/basement/a.c:1: src/basement is in no row",
        "src/cli/a.c:1: includes ../../tests/b.h: tests is in no row",
    ]


def test_a_cycle_is_printed_once_as_its_path(check):
    files = {
        "src/http/a.h": '#include "schema/b.h"',
        "src/schema/b.h": '#include "tree/c.h"',
        "src/tree/c.h": "",
    }
    assert check(files) == []
    assert check({"src/tree/d.c": '#include "http/a.h"'}) == [
        "src/http/a.h:1: includes schema/b.h: forms the cycle "
        "src/http -> src/schema -> src/tree -> src/http",
        "    src/schema/b.h:1: includes tree/c.h",
        "    src/tree/d.c:1: includes http/a.h",
    ]


@pytest.mark.parametrize("folder", ["sandbox", "worker"])
def test_a_subfolder_is_a_folder_of_its_own(check, folder):
    files = {f"src/{folder}/a.h": '#include "x/b.h"', f"src/{folder}/x/b.h": '#include "../a.h"'}
    assert f"cycle src/{folder} -> src/{folder}/x -> src/{folder}" in check(files)[0]


def style_findings(folder, text):
    (folder / "a.c").write_text(text, encoding="utf-8")
    return findings_of("check_c_style.py", "a.c", cwd=folder)


def test_a_line_has_100_columns(tmp_path):
    assert style_findings(tmp_path, f"// {'é' * 97}\n// {'x' * 98}\n") == [
        "a.c:2: the line has 101 columns, and the limit is 100"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "x = a ?: 1; y = b ?: 2;",
        "f(a ?: 1, b ?: 2);",
        "size = (struct size){ rows ?: 24, columns ?: 80 };",
        'x = a ?: f(b ?: "");',
        "x = src ?: 1; y = it->rc ?: 1;",
        "/* rc ?: a ?: b */ x = \"rc ?: a ?: b\"; y = '(';",
        '#define A "//" ?: a\n#define B b ?: 1\nint x = c ?: 2;',
    ],
)
def test_a_default_is_no_chain(tmp_path, text):
    assert style_findings(tmp_path, text) == []


@pytest.mark.parametrize(
    "text",
    [
        "\nrc = rc ?: f();",
        "\nreturn rc ?: f() ?: g();",
        "return f(a, b)\n?: g(c, d) ?: h()\n?: i();",
        "\nif ((rc = f() ?: g(';') ?: h()) < 0)",
        "#define STEPS \\\nf() ?: g() ?: h()",
    ],
)
def test_a_chain_is_reported_once(tmp_path, text):
    assert style_findings(tmp_path, text) == [
        "a.c:2: `?:` sequences work here: write one step per statement"
    ]
