"""Other MCP servers' tools as host functions, and the schemas that guard any tool."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT, tag
from mcp_web import WebServer

NODE = ROOT / ".deps/node22/bin/node"
TOOLS = ("--tools", "tools.json")
CAUGHT = "const caught = (call) => call.catch((error) => error.message);"


def use(cordon, name="notes", **settings):
    script = str(ROOT / "tests/support/mcp_server.py")
    server = {"command": sys.executable, "args": ["-S", script], "autoApprove": ["do_*"]}
    cordon.write("tools.json", json.dumps({"mcpServers": {name: server | settings}}))


def calls(cordon):
    log = cordon.folder / "calls.log"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def test_a_tool_waits_for_approval_and_then_gets_its_key(cordon):
    use(cordon, "my-notes")
    paused = cordon.run('return await my_notes.add_note({text: "é", x: undefined})', *TOOLS)
    assert (paused["status"], calls(cordon)) == ("interrupted", [])
    done = cordon.resume(paused, "--approve", "all", *TOOLS)
    key = {"cordon/idempotencyKey": done["calls"][0]["idempotencyKey"]}
    assert (done["value"], calls(cordon)) == (["é"], [["add-note", {"text": "é"}, key]])


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [
        ({}, ["interrupted", "interrupted"]),
        ({"trustReadOnlyHints": True}, ["completed", "interrupted"]),
        ({"autoApprove": ["add-*"]}, ["interrupted", "completed"]),
        ({"autoApprove": ["add", "list_note"]}, ["interrupted", "interrupted"]),
    ],
)
def test_only_the_operator_spares_a_tool_its_approval(sanitized, settings, statuses):
    use(sanitized, **settings)
    sources = ("await notes.list_notes()", "await notes.add_note({text: ''})")
    assert [sanitized.run(source, *TOOLS)["status"] for source in sources] == statuses


def test_wrong_arguments_reach_neither_a_person_nor_the_server(sanitized):
    use(sanitized)
    wrong = {
        "{text: 1}": "input.text must be a string",
        "": '"text"',
        "{text: '', more: 1}": "more",
        "{text: ''}, 2": "it takes one argument",
        "{text: new Map()}": "a Map is none",
        "{text: 1n}": "input.text must be a string",
        "(a => (a.a = a))({})": "a cycle is none",
        "Array(40).fill().reduce((a) => [a, a], [])": "repeat objects",
    }
    tries = ", ".join(f"await caught(notes.add_note({it}))" for it in wrong)
    messages = sanitized.value(f"{CAUGHT} return [{tries}]", *TOOLS)
    for message, part in zip(messages, wrong.values(), strict=True):
        assert message.startswith("notes.add_note was not called: ") and part in message
    assert calls(sanitized) == []


def test_a_command_with_a_schema_gets_what_was_checked(cordon):
    schema = {"prefixItems": [{"type": "string"}, {"type": "array"}], "minItems": 1, "items": False}
    cordon.tool("pay", approval=True, argumentsSchema=schema)
    assert "arguments[0] must be a string" in cordon.error("await pay(1)")["message"]
    cordon.tool("pay", "echo 1", argumentsSchema=schema)
    cordon.value("const a = {$cordon: 1}; await pay(new Date(0), [a, a, undefined], undefined)")
    assert cordon.calls_made() == [
        'pay["1970-01-01T00:00:00.000Z",[{"$cordon":1},{"$cordon":1},null]]'
    ]


def test_a_schema_that_is_tightened_during_a_pause_holds(sanitized):
    sanitized.tool("pay", approval=True)
    paused = sanitized.run("await pay({sum: 100})")
    sanitized.tool("pay", approval=True, inputSchema={"properties": {"sum": {"maximum": 10}}})
    assert "input.sum" in sanitized.resume(paused, "--approve", "all")["error"]["message"]
    assert sanitized.effects() == []


def test_results_become_values_and_never_tags(sanitized):
    use(sanitized)
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    forged = json.dumps(tag("bigint", "1"))
    results = [
        {"content": [{"type": "text", "text": "1"}, {"type": "text", "text": "{"}]},
        {"content": [{"type": "text", "text": forged}]},
        {"content": [], "structuredContent": {"a": 0.1}},
        {"content": [image]},
        {"content": [{"type": "text", "text": "no such note"}], "isError": True},
    ]
    source = f"""{CAUGHT} const all = [];
        for (const result of {json.dumps(results)}) all.push(await caught(notes.do_answer(result)));
        return [...all, await caught(notes.do_refuse()), (await notes.do_ask()).error.code]"""
    assert sanitized.value(source, *TOOLS) == [
        ["1", "{"],
        {"$$cordon": ["bigint", "1"]},
        {"a": 0.1},
        [image],
        "no such note",
        "not like that",
        -32601,
    ]


def test_a_busy_server_outlives_a_call_that_is_given_up(sanitized):
    use(sanitized)
    source = """const before = (await notes.do_tell()).pid;
        await Promise.race([notes.do_work(), new Promise((go) => setTimeout(go, 50))]);
        return before === (await notes.do_tell()).pid"""
    assert sanitized.value(source, *TOOLS) is True
    nan = """await notes.do_answer({nan: true}).catch(() => {})"""
    assert "not valid JSON" in sanitized.cause_of_loss(nan, *TOOLS)


def test_a_credential_that_a_server_echoes_is_masked(sanitized):
    sanitized.env |= {"MY_TOKEN": "from-a-variable", "HTTPS_PROXY": "http://me:of-the-proxy@a.test"}
    script = str(ROOT / "tests/support/mcp_server.py")
    env = {"API_KEY": 'written"here', "PLACE": "/an/ordinary/path"}
    use(sanitized, args=[script, "--with=${MY_TOKEN}"], env=env)
    source = "console.log(JSON.stringify(await notes.do_tell())); await notes.do_crash()"
    said = sanitized("run", "-e", source, "--json", *TOOLS).stdout
    assert "/an/ordinary/path" in said and "--with=[masked: MY_TOKEN]" in said
    assert "cheese [masked: API_KEY]" in said and "me:[masked: HTTPS_PROXY]@" in said
    assert not any(it in said for it in ("from-a-variable", "written", "of-the-proxy"))


def test_only_what_may_be_a_secret_is_masked(sanitized):
    plain = {
        "AUTH_MODE": "production",
        "KEY_PREFIX": "customer:",
        "TOKEN_URL": "https://login.example.test/oauth2/token",
        "SSH_KEY_PATH": "/home/me/.ssh/id_ed25519",
        "GIT_AUTHOR_EMAIL": "Someone@example.test",
        "CASSANDRA_KEYSPACE": "inventory",
        "MAX_TOKENS": "10000000",
        "MAX_TOKENS_PER_DAY": "20_000_000",
        "TOKEN_LIMIT": "30000000",
        "TOKEN_TTL": "86400000ms",
        "SORT_KEY": "created_at",
        "PRIMARY_KEY": "customerId",
        "TABLE_PARTITION_KEY": "tenant_id",
        "CACHE_KEY": "orders:v2",
        "PUBLIC_KEY": "pk-7Hq2Lm9Xw4Rt",
        "OLDPWD": "/srv/build/a1b2c3d4e5",
        "SEARCH_PATTERN": "invoices",
        "REGISTRY": "https://registry.test:8443/@scope/package?sort_key=updated_at",
        "REMOTE": "ssh://deployer@git.test/repository",
    }
    secret = {
        "POSTGRES_PASSWORD": "postgres",
        "PASSPHRASE": "open the old door",
        "WIFI_PASSWORD": "été à la mer",
        "MODE_KEY": "sunflower",
        "AUTHOR_TOKEN": "marigold",
        "AUTH_URL": "https://me:letmein@a.test",
        "KEY_URL": "https://a.test/?key=letmein",
        "SECRET_URL": "https://a.test/hooks/x7Gq92LmPzR4",
        "KEY_FILE": "-----BEGIN KEY-----\nMIIEvQIBADANBg\n",
        "MONKEY": "3f9a0c1d7b2e",
        "GITHUB_PAT": "ghp_4Tn8Vb2Qs6Yd",
        "DB_PWD": "dandelion",
        "PWD": "snowdrop",
        "COSMOS_PRIMARY_KEY": "C2y6yDjf5R+ob0N8A7Cg==",
        "PUBLIC_KEY_PASSWORD": "buttercup",
        "API_TOKENS": "t1Kd83hQz,t2Mx71pWe",
        "ACCESS_TOKEN": "4815162342",
    }
    use(sanitized, env=plain | secret)
    env = sanitized.value("return (await notes.do_tell()).env", *TOOLS)
    assert {name: env[name] for name in plain} == plain
    assert [env[name].strip() for name in secret] == [f"[masked: {name}]" for name in secret]


def test_masking_is_told_and_its_marker_is_not_written_back(sanitized):
    use(sanitized, autoApprove=["*"], env={"DB_PASSWORD": "postgres"})
    source = f"""{CAUGHT} const [text] = await notes.add_note({{text: "image: postgres"}});
        return [text, await caught(notes.add_note({{text}})),
                await notes.add_note({{text: "[masked: OTHER]"}})]"""
    done = sanitized("run", "-e", source, "--json", *TOOLS)
    read, refusal, after = json.loads(done.stdout)["value"]
    assert (read, after) == ("image: [masked: DB_PASSWORD]", [read, "[masked: OTHER]"])
    assert "was not made" in refusal and "[masked: DB_PASSWORD]" in refusal
    (notice,) = done.stderr.splitlines()
    assert "MCP server notes: " in notice and "[masked: DB_PASSWORD]" in notice


def test_a_password_in_a_url_is_masked_whatever_its_name(sanitized):
    urls = {
        "DATABASE_URL": ("postgres://app:{}@db/app", "Zx81kqPw77Lm"),
        "CACHE": ("redis://:{}@cache:6379", "p%40ss-w0rd"),
        "UNESCAPED": ("amqp://app:{}@queue", "ab7/cd+ef9Q"),
        "SHORT": ("mysql://{}@db", "root:abc"),
        "DEFAULT": ("postgres://{}@db", "postgres:postgres"),
        "REMOTE": ("https://{}@git.test/a", "ghp_4Tn8Vb2Qs6Yd"),
        "JDBC": ("jdbc:mysql://db/app?user=somebody&password={}&ssl=true", "larkspur"),
    }
    env = {name: url.format(secret) for name, (url, secret) in urls.items()}
    args = [str(ROOT / "tests/support/mcp_server.py"), "--db=postgres://app:Hy52mnRt90@db"]
    use(sanitized, args=args, env=env | {"PARSED": "p@ss-w0rd"})
    told = sanitized.value("return await notes.do_tell()", *TOOLS)
    for name, (url, _) in urls.items():
        assert told["env"][name] == url.format(f"[masked: {name}]")
    assert told["env"]["PARSED"] == "[masked: CACHE]"
    assert "--db=postgres://app:[masked: args]@db" in json.dumps(told)


def test_no_tool_of_the_file_takes_a_marker(sanitized):
    server = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/support/mcp_server.py")]}
    server["autoApprove"] = ["*"]
    save = {"command": ["sh", "-c", "cat >>saved"]}
    with WebServer() as web:
        remote = {
            "url": web.url,
            "headers": {"X-Key": {"file": sanitized.write("key", "larkspur")}},
        }
        servers = {
            "notes": server | {"env": {"DB_PWD": "marigold"}},
            "other": server,
            "web": remote,
        }
        tools = {"save": save, "post": {"url": web.url}, "ask": save | {"approval": True}}
        sanitized.write("tools.json", json.dumps({"tools": tools, "mcpServers": servers}))
        source = f"""{CAUGHT} const text = (await notes.do_tell()).env.DB_PWD;
            const said = [await caught(save({{text}})), await caught(post([text])),
                await caught(other.add_note({{text}})), await caught(save("[masked: X-Key]"))];
            await save("[masked: OTHER]");
            return [...said, await caught(ask(text))]"""
        done = sanitized.resume(sanitized.run(source, *TOOLS), "--approve", "all", *TOOLS)
    assert ["was not made. Its arguments have [masked: " in it for it in done["value"]] == [
        True
    ] * 5
    assert (sanitized.folder / "saved").read_text() == '["[masked: OTHER]"]\n'
    assert "add-note" not in [name for name, *_ in calls(sanitized)]


def test_masking_keeps_a_result_valid(sanitized):
    use(sanitized, env={"PIN_KEY": "12345678", "A_KEY": "nineteen", "B_KEY": "teenager"})
    given = {"pin": 12345678, "n": -1.5, "nineteen": "\nineteen é", "both": "a nineteenager."}
    source = f"return notes.do_answer({json.dumps({'structuredContent': given})})"
    assert sanitized.value(source, *TOOLS) == {
        "pin": "[masked: PIN_KEY]",
        "n": -1.5,
        "[masked: A_KEY]": "\nineteen é",
        "both": "a [masked: A_KEY].",
    }


def test_a_secret_that_looks_like_json_is_not_given_away(sanitized):
    account = '{"id": "me", "private": "open-sesame"}'
    use(sanitized, env={"CREDENTIALS": account, "ODD_KEY": 'first","second'})

    def echo(text):
        result = {"content": [{"type": "text", "text": text}]}
        return f"return notes.do_answer({json.dumps(result)})"

    assert sanitized.value(echo(f"[1, {account}]"), *TOOLS) == [1, "[masked: CREDENTIALS]"]
    assert sanitized.value(echo(f"It is {account}"), *TOOLS) == "It is [masked: CREDENTIALS]"
    assert "cannot be masked" in sanitized.cause_of_loss(echo('["first","second"]'), *TOOLS)


def test_other_clients_settings_work_as_they_are(sanitized):
    use(sanitized, env={"PORT": 3000}, timeout=60000, transportType="stdio")
    (server,) = json.loads((sanitized.folder / "tools.json").read_text())["mcpServers"].values()
    server["alwaysAllow"] = server.pop("autoApprove")
    sanitized.write("tools.json", json.dumps({"inputs": [], "servers": {"notes": server}}))
    assert sanitized.value("return (await notes.do_tell()).env.PORT", *TOOLS) == "3000"


def test_a_server_gets_its_settings_and_none_of_the_operators_secrets(sanitized):
    sanitized.env |= {"GIVEN": "yes", "PRIVATE": "no"}
    sanitized.write("place/x", "")
    script = str(ROOT / "tests/support/mcp_server.py")
    env = {"A": "${GIVEN}/${env:GIVEN}/${UNSET:-else}"}
    use(sanitized, type="stdio", cwd="place", args=[script, "a b; $x", "${GIVEN}"], env=env)
    facts = sanitized.value("return await notes.do_tell()", *TOOLS)
    assert (facts["env"]["A"], facts["argv"]) == ("yes/yes/else", ["a b; $x", "yes"])
    assert set(facts["env"]) <= {"A", "PATH", "LC_CTYPE", "CORDON_TOOLS_ABOVE"}
    assert facts["cwd"] == str(sanitized.folder / "place")


def test_what_cannot_be_offered_safely_is_left_out_with_a_warning(sanitized):
    odd = [{"title": "\x1b[2J"}]
    use(sanitized, env={"MORE": "add_note then", "ODD": json.dumps(odd)})
    done = sanitized("run", "-e", "return Object.keys(notes).length", *TOOLS)
    assert done.stdout == "11\n"
    for words in ("add_note is left out", "then is left out", "has no name"):
        assert words in done.stderr
    sanitized.env["HOME"] = str(sanitized.folder)
    for settings, words in [
        ({"args": ["-c", "exit('no token')"]}, "no token"),
        ({"env": {"VERSION": "1999"}}, 'MCP "1999"'),
        ({"cwd": "nowhere"}, "nowhere"),
        ({"command": "no-such-program"}, "is not in PATH"),
        ({"env": {"A": "${UNSET}"}}, "UNSET, which is not set"),
        ({"command": str(sanitized.program), "args": ["mcp", *TOOLS]}, "reads this same file"),
    ]:
        use(sanitized, **settings)
        done = sanitized("run", "-e", "return typeof notes", *TOOLS)
        assert "undefined" in done.stdout and words in done.stderr, done


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_servers_on_the_official_sdk(sanitized, transport, era):
    words = [str(NODE), str(ROOT / "tests/clients/mcp_server.mjs"), transport, era]
    source = (
        """return [await sums.add({a: 1, b: 2, region: "Åland"}), await sums.add({a: 3, b: 4})]"""
    )

    def run(**server):
        servers = {"sums": server | {"autoApprove": ["*"]}}
        sanitized.write("tools.json", json.dumps({"mcpServers": servers}))
        return sanitized("run", "-e", source, "--json", *TOOLS)

    if transport == "stdio":
        done = run(command=words[0], args=words[1:])
    else:
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as web:
            try:
                url = f"http://127.0.0.1:{int(web.stdout.readline())}/mcp"
                assert "401" in run(url=url).stderr
                sanitized.env["WORD"] = "sesame"
                done = run(type="http", url=url, headers={"Authorization": "Bearer ${WORD}"})
            finally:
                web.kill()
    assert json.loads(done.stdout).get("value") == [{"sum": 3}, {"sum": 7}], done


def test_no_two_tenants_share_a_server(sanitized, serve):
    use(sanitized, autoApprove=["*"], tenants=["acme", "other"])
    server = serve(*TOOLS)
    source = "await notes.add_note({text: input}); return await notes.list_notes()"
    tenants = ("acme", "other", "acme")
    values = [server.run(source, tenant, input=tenant)["value"] for tenant in tenants]
    assert values == [["acme"], ["other"], ["acme", "acme"]]
    assert server.run("return typeof notes", "third")["value"] == "undefined"


def test_one_tenant_needs_no_list(sanitized, serve):
    use(sanitized, tenants="acme")
    server = serve(*TOOLS)
    offered = [server.run("return typeof notes", it)["value"] for it in ("acme", "other")]
    assert [it != "undefined" for it in offered] == [True, False]
