"""Which keys Vercel's routes take, before any machine starts. tests/sandbox/ has the rest."""

import json

CREATE, FORK = ("POST", "/v2/sandboxes"), ("POST", "/v2/sandboxes/a/fork")
UPDATE = ("PATCH", "/v2/sandboxes/a")
ONLY_CREATE = "name image runtime source"
USUAL = "ports timeout resources persistent networkPolicy env tags snapshotExpiration"


def test_each_route_takes_its_own_keys(serve):
    server = serve()

    def send(route, body):
        with server.open(*route, body) as response:
            return response.status, json.load(response)["error"]["message"]

    for route, body, words in [
        (
            CREATE,
            {"colour": None},
            f"here they are: {ONLY_CREATE} {USUAL} keepLastSnapshots mounts)",
        ),
        (CREATE, {"currentSnapshotId": "a"}, "currentSnapshotId is not a known key"),
        (
            FORK,
            {"source": {}},
            "source is not a known key (here they are: name image runtime ports",
        ),
        (UPDATE, {"name": "b"}, "name is not a known key (here they are: currentSnapshotId ports"),
        (CREATE, {"region": "iad1"}, "region is not supported"),
        (CREATE, {"timeout": 1}, "timeout must be a whole number"),
    ]:
        status, message = send(route, body)
        assert status == 400 and words in message, body

    ignored = {"projectId": "p", "__trace": 1, "mounts": {}, "runtime": None}
    # This server has no sandboxes, so this is how far a good request gets.
    assert send(CREATE, {"name": "a", "timeout": 60000} | ignored)[0] == 403
