"""MCP set-ups as people have them: their settings files, their URLs and their odd servers."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT
from mcp_web import STREAM, WebServer, response

TOOLS = ("--tools", "tools.json")
SCRIPT = str(ROOT / "tests/support/mcp_server.py")
NOTES = {"command": sys.executable, "args": ["-S", SCRIPT], "autoApprove": ["*"]}
TELL = "return await notes.do_tell()"


def use(cordon, **servers):
    cordon.write("tools.json", json.dumps({"mcpServers": servers}, indent=1))


def run(cordon, source, path="tools.json"):
    """Gives the value and the warnings."""
    done = cordon("run", "-e", source, "--json", "--tools", path)
    assert done.returncode == 0, done
    return json.loads(done.stdout).get("value"), done.stderr


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


def test_comments_and_trailing_commas(sanitized):
    text = r"""// As an editor's settings file is saved.
    {"version": 1.0, /* "tools": {}, */
      "tools": {
        "t.a": {"command": ["echo", "[\"// a\", \"/* b */,]\"]", /* last */ ], // why
                "description": null, "inputSchema": {"maximum": 18446744073709551615},},
      },
    } // end"""
    sanitized.write("tools.json", "\ufeff" + text.replace("\n", "\r\n"))
    assert run(sanitized, "return await t.a()") == (["// a", "/* b */,]"], "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{/* é\n é */ "tools": ?}', "tools.json:2:16: not valid JSON"),
        ('{"tools": {,}}', "tools.json:1:12: not valid JSON"),
        ('{"servers": {}, "a": "C:\\Users"}', "tools.json:1:26: not valid JSON: invalid escape"),
        ('{"servers": {}, "a": "\\ud800"}', "invalid Unicode"),
        ('{"servers": {}} {}', "tools.json:1:17: not valid JSON: end of file expected"),
        pytest.param('{"servers": {}, "a": ' + "[" * 100000, "depth", id="deep"),
        ('{"tools": {}}\n/* open', "tools.json:2:1: not valid JSON"),
        ('{"tools": {"a": { // "aproval"\n/*\n*/ "aproval":\ntrue}}}', ':3: unknown key "aproval"'),
        ('{"servers": {}, "tools": {"a": {"command": ["sh"], "aproval": true}}}', '"aproval"'),
        ('{"servers": {},\n"servers": {}}', ":2: not valid JSON: duplicate"),
        ('{"mcp": {"servers": {},\n"servers": {}}}', ":2: not valid JSON: duplicate"),
        ('{"servers": {}, "tenants": ["acme"]}', 'unknown key "tenants"'),
        ('{"tools": {"a": {"command": ["sh\\u0000x"]}}}', "cannot hold \\u0000"),
        ('{"servers": {}, "tool": {}}', 'unknown key "tool"'),
        ('{"editor.fontSize": 14}', 'unknown key "editor.fontSize"'),
    ],
)
def test_a_mistake_is_refused_at_its_place(sanitized, text, words):
    sanitized.write("tools.json", text)
    assert words in sanitized.refusal("run", "-e", "1", *TOOLS)


@pytest.mark.parametrize(
    "form",
    [
        '"mcp": {"inputs": INPUTS, "servers": SERVERS}',
        '"mcp.inputs": INPUTS, "mcp.servers": SERVERS',
        '"inputs": INPUTS, "servers": SERVERS, "mcpServers": {}',
    ],
)
def test_an_editors_whole_settings(sanitized, form):
    inputs = [{"id": "my-word", "password": True}, {"id": "size", "default": "9"}]
    names = ("workspaceFolder", "workspaceFolderBasename", "userHome", "/", "input:size")
    server = NOTES | {"type": "stdio", "dev": {"watch": "*.py"}, "gallery": True, "version": "1.0"}
    server |= {"args": [SCRIPT, *(f"${{{it}}}" for it in names), "${input:my-word}"]}
    server |= {"timeoutSeconds": 60.0, "env": {"ID": 1234567890123456789, "RATE": 0.1, "NO": None}}
    part = form.replace("INPUTS", json.dumps(inputs)).replace(
        "SERVERS", json.dumps({"notes": server})
    )
    others = '"a.b": 1, "a.b": 99999999999999999999, "hooks": {"x": 1, "x": "\\u0000"}'
    path = sanitized.write("project/.vscode/settings.json", f"{{{others}, // mine\n{part},}}")
    sanitized.env["HOME"] = "/home/me"
    assert "CORDON_INPUT_MY_WORD, which is not set" in run(sanitized, "1", path)[1]

    sanitized.env["CORDON_INPUT_MY_WORD"] = "open-sesame"
    facts, warnings = run(sanitized, TELL, path)
    project = str(sanitized.folder / "project")
    assert facts["argv"] == [
        project,
        "project",
        "/home/me",
        "/",
        "9",
        "[masked: CORDON_INPUT_MY_WORD]",
    ]
    assert (facts["cwd"], warnings.count("\n")) == (project, 1)
    env = facts["env"]
    assert (env["ID"], env["RATE"], "NO" in env) == ("1234567890123456789", "0.1", False)


def test_an_env_file(sanitized):
    lines = [
        "# Local settings",
        "",
        "export PLAIN = a b  # why",
        "HASH=a#b=c",
        "EMPTY=",
        "NONE= # unset",
        r'DOUBLE="a\n\"b\" # c" # why',
        r"SINGLE='a\n${HOME}'",
        'LINES="a',
        'é"',
        "BOTH=file",
        "API_TOKEN=from-the-file",
    ]
    sanitized.write(".env", "\ufeff" + "\r\n".join(lines))
    settings = {"envFile": "${workspaceFolder}/.env", "env": {"BOTH": "env", "COPY": "${HASH}"}}
    use(sanitized, notes=NOTES | settings)
    wanted = {"PLAIN": "a b", "HASH": "a#b=c", "EMPTY": "", "NONE": "", "DOUBLE": 'a\n"b" # c'}
    wanted |= {"SINGLE": r"a\n${HOME}", "LINES": "a\né", "BOTH": "env", "COPY": "a#b=c"}
    env = run(sanitized, TELL)[0]["env"]
    assert {name: env[name] for name in wanted} == wanted
    assert env["API_TOKEN"] == "[masked: API_TOKEN]"


def test_each_odd_server_is_named_and_the_others_go_on(sanitized):
    sanitized.write("open.env", 'A=1\nKEY="hunter2\n')
    sanitized.write("huge.env", "A=" + "x" * 131000)
    odd = {
        "empty": ({}, 'a "command" or a "url"'),
        "text": ("npx notes", 'a "command" or a "url"'),
        "both": ({"command": "sh", "url": "http://a.test"}, "not both"),
        "socket": ({"url": "http://a.test", "type": "ws"}, '"type" of "socket" must be'),
        "file": ({"url": "file:///x"}, "must start with https://"),
        "typo": ({"command": "sh", "arg": []}, 'did you mean "args"'),
        "slow": ({"command": "sh", "timeoutSeconds": 0}, "from 1 to 86400"),
        "jailed": ({"command": "sh", "sandboxEnabled": True}, "outside any jail"),
        "crypto": ({"command": "sh"}, "another name"),
        "lost": ({"command": "sh", "envFile": "lost.env"}, "lost.env: No such file"),
        "open": ({"command": "sh", "envFile": "open.env"}, "open.env:2: the value has no closing"),
        "huge": ({"command": "sh", "envFile": "huge.env"}, "too long"),
    }
    notes = NOTES | {"colour": "red", "timeout": 60000.0}
    use(
        sanitized,
        **{name: it for name, (it, _) in odd.items()},
        notes=notes,
        off={"enabled": False},
    )
    value, warnings = run(sanitized, "return await notes.list_notes()")
    lines = warnings.splitlines()
    for name, (_, words) in odd.items():
        assert any(
            f"server {name}: its tools are left out" in it and words in it for it in lines
        ), name
    assert 'key "colour" in "notes" is ignored' in warnings and "hunter2" not in warnings
    assert (value, len(lines)) == ([], len(odd) + 1)


@pytest.mark.parametrize("form", ['{"mcpServers": {ALL}}', '{"mcp": {"servers": {ALL}}}'])
def test_a_server_with_doubtful_guards_is_left_out_alone(sanitized, form):
    doubtful = [
        ("azure", '"tenantId": "acme"', 'unknown key "tenantId"'),
        ("anyone", '"tenants": null', '"tenants" of "anyone" must be'),
        ("pair", '"tenants": "acme, other"', '"tenants" of "pair" must be'),
        ("asked", '"approval": true', 'unknown key "approval"'),
        ("typo", '"autoaprove": ["*"]', 'mean "autoApprove"'),
        ("off", '"disable": true', 'mean "disabled"'),
        ("maybe", '"disabled": "yes"', "must be true or false"),
        ("hints", '"trustReadOnlyHints": "no"', "must be true or false"),
        ("most", '"excludeTools": "all"', "must be a list"),
        ("synonyms", '"excludeTools": ["x"], "disabledTools": ["y"]', "twice"),
        ("keys", '"tenants": [], "tenants": ["acme"]', "duplicate"),
        ("every", '"tools": null', '"tools" of "every" must be a list'),
        ("mixed", '"autoApprove": ["a", 1]', '"autoApprove" of "mixed" must be a list'),
        ("nul", '"cwd": "a\\u0000b"', "cannot hold"),
        ("twin", '"tenants": ["acme"]', "more than one server"),
    ]
    start = json.dumps({"command": sys.executable, "args": [SCRIPT]}).removesuffix("}")
    entries = [f'"{name}": {start}, {keys}}}' for name, keys, _ in doubtful]
    entries += [f'"twin": {start}}}', f'"notes": {json.dumps(NOTES | {"env": {"RATE": 0.5}})}']
    sanitized.write("tools.json", form.replace("ALL", ",\n".join(entries)))
    kinds = ", ".join(f"typeof {name}" for name, _, _ in doubtful)
    value, warnings = run(sanitized, f"return [(await notes.do_tell()).env.RATE, {kinds}]")
    assert value == ["0.5", *["undefined"] * len(doubtful)]
    for number, (line, case) in enumerate(zip(warnings.splitlines(), doubtful, strict=True), 1):
        assert f"server {case[0]}: its tools are left out: tools.json:{number}: " in line
        assert case[2] in line


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"tools": "*", "autoApprove": "list_*"}, "completed"),
        ({"disabled": "false", "enabled": "True"}, "completed"),
        ({"autoApprove": None, "trustReadOnlyHints": "true"}, "completed"),
        ({"autoApprove": None, "trustReadOnlyHints": "false"}, "interrupted"),
        ({"autoApprove": "add-note"}, "interrupted"),
        ({"autoApprove": False}, "interrupted"),
        ({"autoApprove": True}, "interrupted"),
        ({"autoApprove": None, "alwaysAllow": "true"}, "interrupted"),
        ({"tools": "add-note"}, "failed"),
        ({"disabled": "true"}, "failed"),
        ({"enabled": "false"}, "failed"),
    ],
)
def test_an_odd_value_works_where_its_meaning_is_plain(sanitized, settings, outcome):
    use(sanitized, notes=NOTES | settings)
    done = sanitized("run", "-e", "await notes.list_notes()", "--json", *TOOLS)
    assert json.loads(done.stdout)["status"] == outcome
    is_blanket = settings.get("autoApprove") is True or "alwaysAllow" in settings
    assert ("so its tools need approval" in done.stderr) == is_blanket
    assert "left out" not in done.stderr


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"includeTools": ["list_*", "add-note"], "excludeTools": ["add-*"]}, ["list_notes"]),
        ({"tools": ["*"], "disabledTools": ["do_*"]}, ["add_note", "list_notes"]),
    ],
)
def test_tools_that_the_settings_exclude_are_not_offered(sanitized, settings, names):
    use(sanitized, notes=NOTES | settings | {"timeout": "60000"})
    assert run(sanitized, "return Object.keys(notes).sort()") == (names, "")


def test_odd_schemas_work(sanitized):
    properties = {
        "note": {"type": "string", "nullable": True},
        "file": {"pattern": r"(?<!\.(exe|sh|bat))$"},
        "far": {"$ref": "https://a.test/s"},
        "size": {"type": "integer"},
    }
    odd = [{"name": "odd", "inputSchema": {"properties": properties, "required": None}}]
    use(sanitized, notes=NOTES | {"env": {"ODD": json.dumps(odd)}})
    source = """const inputs = [{note: null, file: "a.txt", far: 1}, {file: "a.sh"}, {size: "1"}];
        return Promise.all(inputs.map((it) => notes.odd(it).catch((error) => error.name)))"""
    value, warnings = run(sanitized, source)
    assert value == [[], "TypeError", "TypeError"]
    assert "only the server can check all the arguments of odd: schema.properties.far" in warnings


def test_a_command_whose_schema_cannot_be_enforced_is_left_out_alone(sanitized):
    sanitized.tool("odd", inputSchema={"$ref": "https://a.test/s"})
    sanitized.tool("echo")
    value, warnings = run(sanitized, "return [typeof odd, await echo(1)]")
    assert value == ["undefined", 1] and '"odd" is left out' in warnings


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({None: ("a", ""), "": ("b", None)}, ["a", "b"]),
        ({None: ("a", "2"), "2": ("b", ""), "": ("a", "2")}, ["a", "b"]),
        ({None: ("a", "")}, ["a"]),
    ],
    ids=["is a cursor", "starts again", "is refused"],
)
def test_an_empty_cursor(sanitized, web, pages, names):
    def answer(request):
        if request.method != "tools/list":
            return None
        page = pages.get(request.message["params"].get("cursor"))
        if not page:
            return 200, {}, response(request.message, error={"code": -32602, "message": "cursor"})
        result = {"tools": [{"name": page[0]}], "nextCursor": page[1]}
        return 200, {}, response(request.message, result=result)

    web.answer = answer
    use(sanitized, shop={"url": web.url})
    assert run(sanitized, "return Object.keys(shop).sort()") == (names, "")


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_within_the_origin_is_followed(sanitized, web, status):
    location = "/mcp/" if status == 307 else f"{web.url}/"
    web.answer = lambda it: (status, {"Location": location}, "moved") if it.path == "/mcp" else None
    use(sanitized, shop={"url": web.url, "headers": {"X-Who": "me"}, "autoApprove": ["*"]})
    assert run(sanitized, "return await shop.pay()") == ("paid", "")
    calls = [(it.path, it.headers["x-who"]) for it in web.requests("tools/call")]
    assert calls == [("/mcp", "me"), ("/mcp/", "me")]


def test_no_request_is_led_to_another_origin(sanitized, web):
    with WebServer() as other:
        for kind, answer, words in [
            ("http", (307, {"Location": other.url}, ""), "answered 307"),
            ("http", (307, {"Location": web.url.replace("http:", "https:")}, ""), "answered 307"),
            ("http", (308, {"Location": web.url.replace("127.0.0.1", "localhost")}, ""), "308"),
            ("http", (302, {"Location": "/mcp/"}, ""), "answered 302"),
            ("sse", (200, STREAM, f"event: endpoint\ndata: {other.url}\n\n"), "another origin"),
        ]:
            web.seen.clear()
            web.answer = lambda request, answer=answer: answer
            use(sanitized, shop={"type": kind, "url": web.url})
            assert words in run(sanitized, "1")[1]
            assert (len(web.seen), other.seen) == (1, [])


def test_a_loop_of_redirects_ends(sanitized, web):
    web.answer = lambda request: (307, {"Location": "/mcp"}, "")
    use(sanitized, shop={"url": web.url})
    assert "answered 307" in run(sanitized, "1")[1] and len(web.seen) == 6


def test_a_server_on_the_older_sse_transport(sanitized):
    node = ROOT / ".deps/node22/bin/node"
    words = [node, ROOT / "tests/clients/mcp_server.mjs", "sse", "handshake"]
    source = "return Promise.all([named.add({a: 1, b: 2}), guessed.add({a: 3, b: 4})])"
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/sse"
            entry = {
                "url": url,
                "headers": {"Authorization": "Bearer sesame"},
                "autoApprove": ["*"],
            }
            locked = {"url": url, "type": "sse"}
            use(sanitized, named=entry | {"type": "sse"}, guessed=entry, locked=locked)
            value, warnings = run(sanitized, source)
        finally:
            server.kill()
    assert value == [{"sum": 3}, {"sum": 7}]
    assert "server locked: its tools are left out: it answered 401" in warnings
