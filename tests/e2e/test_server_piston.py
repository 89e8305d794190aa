"""What Piston's routes decide before any machine starts. tests/sandbox/ has the rest."""

import base64

EXECUTE, RUNTIMES = "/api/v2/execute", "/api/v2/runtimes"
JOB = {"language": "py", "version": "*", "files": [{"content": ""}]}
# These servers have no sandboxes, so this is how far a good request gets.
ACCEPTED = "403 sandboxes_unavailable"


def with_file(**file):
    return {"files": [{"content": ""}, {"content": "", **file}]}


REFUSED = [
    ({"language": None}, "language is required as a string"),
    ({"version": 3}, "version is required as a string"),
    ({"language": "cobol"}, "cobol-* runtime is unknown"),
    ({"files": {}}, "files is required as an array"),
    ({"files": []}, "files must include at least one utf8 encoded file"),
    ({"files": [{"content": "", "encoding": "hex"}]}, "files must include at least one utf8"),
    ({"files": ["a"]}, "files[0].content is required as a string"),
    ({"files": [{"content": ""}] * 257}, "files has more than 256"),
    (with_file(content="6", encoding="hex"), "files[1].content is not valid hex"),
    (with_file(content="a!", encoding="base64"), "files[1].content is not valid base64"),
    (with_file(content="aGk=", encoding="b64"), "files[1].encoding must be utf8, base64 or hex"),
    *((with_file(name=it), "files[1].name must name") for it in ("../a", "a/../b", "a/", ".", "/")),
    (with_file(name="a\0b"), "files[1].name has a NUL"),
    (with_file(name="a" * 251), "files[1].name is longer"),
    ({"args": "a"}, "args must be an array"),
    ({"args": ["a\0"]}, "each of args has a NUL"),
    ({"args": [""] * 102401}, "args exceeds"),
    ({"stdin": 1}, "stdin must be a string"),
    ({"run_timeout": "1"}, "If specified, run_timeout must be a number"),
    ({"run_cpu_time": -1}, "run_cpu_time must be non-negative"),
    ({"compile_timeout": 300001}, "compile_timeout cannot exceed the configured limit of 300000"),
    ({"run_memory_limit": 8 << 30}, "run_memory_limit cannot exceed the configured limit"),
]
ALLOWED = [
    {"files": [{"content": ""}] * 256},
    with_file(name="a" * 250, content="-_8\n", encoding="base64"),
    with_file(encoding="UTF-8"),
    with_file(name="/..a/./b", content="\0"),
    {"args": [""] * 102400, "stdin": None, "unknown": 1},
    {"compile_timeout": 300000, "run_timeout": 0, "run_memory_limit": -1},
]


def test_requests_are_checked(serve):
    server = serve()
    for change, message in REFUSED:
        response = server.request("POST", EXECUTE, JOB | change)
        assert response.status == 400 and response.json["message"].startswith(message), change
        assert response.json["success"] is False
    for change in ALLOWED:
        assert server.refusal("POST", EXECUTE, JOB | change).startswith(ACCEPTED)
    too_large = {"Content-Length": str(7 << 20)}
    assert server.refusal("POST", EXECUTE, headers=too_large).startswith("413")
    assert server.request("GET", "/api/v2/packages").json["message"] == "there is no such route"


def test_a_key_in_the_url_counts_only_here(serve):
    server = serve()
    key = server.key()

    def basic(credentials, **more):
        header = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        return {"key": False, "headers": {"Authorization": header, **more}}

    for credentials in (key, f"{key}:", f":{key}", f"anyone:{key}"):
        assert server.refusal("GET", RUNTIMES, **basic(credentials)).startswith(ACCEPTED)
    for credentials in ("", ":", key[:-1], f"{key}:wrong", f"{key}\0x"):
        response = server.request("GET", RUNTIMES, **basic(credentials))
        assert (response.status, response.headers["www-authenticate"]) == (401, "Bearer")
    assert server.refusal("GET", "/v1/tenant", **basic(key)).startswith("401")
    foreign = basic(key, Origin="http://elsewhere.test")
    assert server.refusal("POST", EXECUTE, JOB, **foreign).startswith("403 cross_origin")
    assert key not in server.log_path.read_text()
