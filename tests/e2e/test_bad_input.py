import json
import sqlite3

import pytest


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["frobnicate"], "frobnicate"),
        (["run"], "FILE"),
        (["run", "a.js", "-e", "1"], "one of"),
        (["run", "a.js", "b.js"], "b.js"),
        (["run", "missing.js"], "missing.js: No such file"),
        (["run", "."], "Is a directory"),
        (["run", "-e"], "-e needs a value"),
        (["run", "-e", "1", "--tool", "x"], "--tool"),
        (["run", "-e", "1", "--approve", "all"], "--approve"),
        (["run", "-e", "1", "--json=yes"], "no value"),
        (["run", "-e", "1", "--tools", "a", "--tools", "b"], "twice"),
        (["run", "-e", "1", "--timeout", "soon"], '--timeout: "soon"'),
        (["run", "-e", "1", "--timeout", "0"], "above zero"),
        (["run", "-e", "1", "--timeout", "-5s"], "above zero"),
        (["run", "-e", "1", "--memory", "9G"], "memoryLimitBytes must be"),
        (["run", "-e", "1", "--limit", "speed=1"], "maxBridgeRequests"),
        (["run", "-e", "1", "--language", "py"], "js or ts"),
        (["run", "-e", "1", "--input", "{a: 1}"], "line 1, column 2"),
        (["run", "-e", "1", "--input", ""], "not valid JSON"),
        (["run", "-e", "1", "--input", "@gone.json"], "gone.json"),
        (["run", "-e", "1", "--input", "@/dev/zero"], "size limit"),
        (["run", "-e", "1", "--modules", "gone"], "gone"),
        (["run", "-e", "1", "--\x1b[2J"], "--\\u{1b}[2J"),
        (["resume"], "TOKEN"),
        (["resume", "cdh1_abc"], "--tools"),
        (["resume", "t", "--approve", ""], "empty"),
        (["resume", "t", "--approve", "all", "--deny", "all"], "already a decision"),
        (["resume", "t", "--resolve", "1"], "ID=JSON"),
        (["resume", "t", "--resolve", "1=yes"], "not valid JSON"),
    ],
)
def test_wrong_usage(cordon, words, cause):
    assert cause in cordon.refusal(*words)


def tools_with(settings):
    return (
        '{"tools": {\n "t.a": {"command": ["cat"], "approval": true},\n "t.b": {\n'
        + settings
        + "}}}"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (tools_with('"command": ["cat"],\n"aproval": true'), ':5: unknown key "aproval" in "t.b"'),
        (tools_with('"command": ["cat"], "approval": "yes"'), ':4: "approval" of "t.b" must be'),
        (tools_with('"approval": true, "approval": false'), "duplicate object key"),
        (tools_with('"command": ["cat"], "approval": true, "sync": true'), "synchronous"),
        (tools_with('"command": "cat x"'), "list of strings"),
        (tools_with('"command": []'), "list of strings"),
        (tools_with('"command": ["./gone"]'), ':4: the command "./gone" of "t.b" does not exist'),
        (tools_with('"command": ["./t.json"]'), "not an executable"),
        (tools_with('"command": ["no-such-program"]'), "not in PATH"),
        (tools_with(""), ':3: "t.b" has no "command"'),
        (tools_with('"command": ["cat"],,'), ":4:20: not valid JSON"),
        ('{"tools": {"a b": {"command": ["cat"]}}}', '"a b" must be named'),
        ('{"tools": {},\n"tool": {}}', ':2: unknown key "tool"'),
        ('{"version": 2, "tools": {}}', '"version": 1'),
        ("[]", '"tools" must be an object'),
        ("", "not valid JSON"),
        ('{"tools": {}}'.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_wrong_tools_file(cordon, text, cause):
    message = cordon.refusal("run", "-e", "await t.b()", "--tools", cordon.write("t.json", text))
    assert message.startswith("cordon: t.json")
    assert cause in message


def test_files_as_people_save_them(cordon):
    def saved(value):
        text = json.dumps(value, indent=2, ensure_ascii=False)
        return "\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n\r\n"

    tools = {"version": 1, "tools": {"t.a": {"command": ["cat"], "description": "Café"}}}
    flags = ["--tools", cordon.write("é t.json", saved(tools))]
    flags += ["--input", "@" + cordon.write("in.json", saved({"ü": [1]}))]
    assert cordon.value("return await t.a(input)", *flags) == [{"ü": [1]}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("return 1".encode("utf-16"), "a.js is UTF-16"),
        ("// ok\nreturn 'é'".encode("latin-1"), "a.js is not UTF-8 at line 2"),
    ],
)
def test_a_source_in_another_encoding(cordon, content, cause):
    assert cause in cordon.refusal("run", cordon.write("a.js", content), code=1)


def test_a_tool_saved_with_crlf(cordon):
    (cordon.folder / cordon.write("tool", "#!/bin/sh\r\necho 1\r\n")).chmod(0o755)
    cordon.write("t.json", '{"tools": {"t.a": {"command": ["./tool"]}}}')
    assert "line endings" in cordon.error("await t.a()", "--tools", "t.json")["cause"]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (None, "not a database"),
        ("CREATE TABLE notes (text)", "not a Cordon store"),
        ("PRAGMA application_id = 1128550990; PRAGMA user_version = 99", "later Cordon"),
    ],
)
def test_a_store_that_is_not_ours_is_left_alone(cordon, sql, cause):
    path = cordon.folder / cordon.write("home/cordon.db", "" if sql else "my notes\n" * 200)
    if sql:
        database = sqlite3.connect(path)
        database.executescript(sql)
        database.close()
    before = path.read_bytes()
    cordon.tool("t.a")
    assert cause in cordon.refusal("run", "-e", "await t.a()", code=1)
    assert (path.read_bytes(), cordon.effects()) == (before, [])


def test_a_full_standard_output_is_a_failure(cordon):
    with open("/dev/full", "w") as full:
        done = cordon("run", "-e", "return 1", stdout=full)
    assert (done.returncode, "standard output" in done.stderr) == (1, True)
