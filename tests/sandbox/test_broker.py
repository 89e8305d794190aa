"""Hosts with rules: what the server gets, and what the guest gets back."""

import base64
import hashlib
import http.client
import json
import time
import urllib.parse

import pytest
from conftest import MIB, gateway_of, peak_mib, wait_for
from lab import BEARER, INJECT, LISTED, MASKED, TOKEN, Guest, GuestError

API = "https://api.lab.test"


def setting(value, header="authorization"):
    return {"transform": [{"headers": {header: value}}]}


def test_a_header_is_set_in_place_of_the_guests_and_its_echo_is_masked(guest, lab):
    guest.follow({"api.lab.test": [{"transform": [BEARER, {"headers": {"x-team": "red"}}]}]})
    wire = guest.open(API)
    assert wire.issuer.startswith("Cordon sandbox authority")
    own = ["Authorization: a", "AUTHORIZATION: b", "X_Team: c", "Connection: authorization"]
    response = guest.fetch(f"{API}/", headers=own, wire=wire)
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]
    assert (lab.headers_seen("x-team"), lab.headers_seen("x_team")) == (["red"], [])
    assert response.getheader("x-echo") == f"Bearer {MASKED}"
    assert dict(json.loads(response.text)["headers"]).items() >= {
        ("authorization", f"Bearer {MASKED}"),
        ("x-team", "red"),
    }


def test_nothing_is_set_over_plain_http_or_for_another_host(guest, lab):
    guest.follow({"api.lab.test": [INJECT], "other.lab.test": [{}]})
    assert guest.fetch("http://api.lab.test/").status == 200
    assert (
        guest.fetch("http://api.lab.test:443/", wire=guest.connect("api.lab.test", 443)).status
        == 502
    )
    assert guest.fetch("https://other.lab.test/").status == 200
    assert len(lab.seen("request")) == 2 and lab.headers_seen("authorization") == []


@pytest.mark.parametrize(
    ("url", "problem"),
    [("https://api.lab.test:9443/", "self-signed"), ("https://a.b.lab.test/", "hostname mismatch")],
)
def test_a_server_that_is_not_verified_gets_nothing(guest, lab, url, problem):
    guest.follow({"*.lab.test:*": [INJECT]})
    failure = guest.fetch(url)
    assert failure.status == 502 and problem in failure.text
    assert lab.seen("connection") and lab.seen("head") == []


def test_an_address_can_have_rules(guest, lab):
    guest.follow({LISTED: [INJECT]})
    assert guest.fetch(f"https://{LISTED}/").status == 200
    assert guest.fetch(f"{API}/", wire=guest.open(f"https://{LISTED}")).status == 403
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]


def test_the_first_rule_that_matches_wins_and_none_means_nothing_is_set(guest, lab):
    matches = [
        {"method": ["post"], "path": {"exact": "/a"}},
        {"path": {"startsWith": "/a"}},
        {"path": {"regex": "^/v[0-9]+$"}},
        {"queryString": [{"key": {"exact": "q"}, "value": {"exact": "a b"}}]},
        {"headers": [{"key": {"exact": "X-Key"}, "value": {"startsWith": "place"}}]},
    ]
    guest.follow(
        {
            "api.lab.test": [
                {"match": match} | setting(str(i), "x-rule") for i, match in enumerate(matches)
            ]
        }
    )
    wire = guest.open(API)
    for method, path, headers, rule in [
        ("POST", "/a", [], ["0"]),
        ("GET", "/a", [], ["1"]),
        ("GET", "/v12?x=1", [], ["2"]),
        ("GET", "/v12x", [], []),
        ("GET", "/?z&q=a+b", [], ["3"]),
        ("GET", "/?q=a", [], []),
        ("GET", "/", ["x-key: placeholder"], ["4"]),
        ("GET", "/", ["x-key: other"], []),
    ]:
        lab.forget()
        assert guest.fetch(API + path, method, headers=headers, wire=wire).status == 200
        assert lab.headers_seen("x-rule") == rule, path


def test_a_path_is_matched_and_sent_in_its_normal_form(guest, lab):
    guest.follow(
        {"api.lab.test": [{"match": {"path": {"startsWith": "/admin"}}, "deny": True}, INJECT]}
    )
    for path in (
        "/admin",
        "/x/../admin",
        "//admin",
        "/%61dmin",
        "/x/%2e%2e/admin",
        "/x/..%2fadmin",
        "/x/..;/admin",
    ):
        assert guest.fetch(API + path).status == 403, path
    assert guest.fetch(f"{API}/admin").text == (
        'cordon: blocked api.lab.test:443: a rule denies it (policy: allow["api.lab.test"][0])\n'
    )
    assert lab.seen("connection") == []
    assert guest.fetch(f"{API}/admin/../%7euser//@a%2fb?x=%2e").status == 200
    assert [event["target"] for event in lab.seen("head")] == ["/~user/@a%2Fb?x=%2e"]


def test_a_fixed_response_asks_no_server(guest, lab):
    response = {"statusCode": 418, "headers": {"x-a": "b"}, "body": "tea", "contentType": "a/b"}
    guest.follow({"missing.lab.test": [{"response": response}]})
    wire = guest.open("https://missing.lab.test/")
    for method, text in (("HEAD", ""), ("GET", "tea")):
        got = guest.fetch("https://missing.lab.test/", method, wire=wire)
        assert (got.status, got.getheader("x-a"), got.getheader("content-type"), got.text) == (
            418,
            "b",
            "a/b",
            text,
        )
    assert lab.seen("dns") == []


def test_a_forward_url_is_checked_like_any_other_target(guest, lab):
    guest.follow(
        {
            "api.lab.test": [
                {"match": {"path": {"exact": "/in"}}, "forwardURL": "https://inside.lab.test"},
                {"match": {"method": ["PUT"]}, "forwardURL": "https://relay.lab.test:8443/base/"}
                | INJECT,
            ]
        }
    )
    wire = guest.open(API)
    response = guest.fetch(
        f"{API}/../a?b=c", "PUT", headers=["Vercel-Forwarded-Host: lie"], body="x", wire=wire
    )
    assert guest.fetch(f"{API}/direct", wire=wire).status == 200
    assert guest.fetch(f"{API}/in", wire=wire).status == 403
    assert [(event["target"], event["body"]) for event in lab.seen("request")] == [
        ("/base/a?b=c", "x"),
        ("/direct", ""),
    ]
    assert [event["port"] for event in lab.seen("connection")] == [8443, 443]
    assert lab.headers_seen("host") == ["relay.lab.test:8443", "api.lab.test"]
    assert lab.headers_seen("vercel-forwarded-host") == ["api.lab.test"]
    assert response.getheader("x-echo") == f"Bearer {MASKED}"


def test_a_file_is_read_again_and_an_old_value_stays_masked(guest, lab):
    file = guest.cordon.folder / "key"
    file.write_bytes(b"\xef\xbb\xbffirst-secret\r\n")
    guest.follow({"api.lab.test": [setting({"file": "key", "ttlSeconds": 1})]})
    guest.fetch(f"{API}/")
    file.write_text("second-secret\n")
    time.sleep(1)
    text = guest.fetch(f"{API}/first-secret").text
    assert lab.headers_seen("authorization") == ["first-secret", "second-secret"]
    assert "secret" not in text and "*" * 12 in text


def test_a_command_mints_a_token_when_the_last_has_expired(guest, lab):
    folder = guest.cordon.folder
    (folder / "mint").write_text(
        "#!/bin/sh\necho >>runs\necho $TOKEN >&2\n[ ! -e broken ] && echo $SEED-$(wc -l <runs)"
    )
    (folder / "mint").chmod(0o755)
    rule = setting({"command": ["./mint"], "ttlSeconds": 3600})
    guest.follow(
        {"api.lab.test": [{"match": {"method": ["PUT"]}} | rule, rule]}, env={"SEED": "long"}
    )
    assert "long-" not in guest.fetch(f"{API}/").text + guest.fetch(f"{API}/", "PUT").text
    guest.follow(
        {"api.lab.test": [setting({"command": ["./mint"], "ttlSeconds": 1})]}, env={"SEED": "short"}
    )
    time.sleep(1)
    assert "short-" not in guest.fetch(f"{API}/").text
    assert lab.headers_seen("authorization") == ["long-1", "long-1", "short-3"]

    (folder / "broken").touch()
    time.sleep(1)
    failure = guest.fetch(f"{API}/")
    assert failure.status == 502 and "could not be renewed" in failure.text
    assert len(lab.seen("request")) == 3 and "code 1" in guest.log(kind="gateway")[0]["reason"]
    assert TOKEN not in guest.log_path().read_text()
    (folder / "broken").unlink()
    wait_for(lambda: guest.fetch(f"{API}/").status == 200)


def raw(text):
    return f"{API}/raw?{urllib.parse.urlencode({'text': text})}"


@pytest.mark.parametrize(
    "url",
    [
        f"{API}/drip",
        f"{API}/packed",
        f"{API}/packed?always=gzip",
        raw("HTTP/1.0 200 OK\r\n\r\n<TOKEN>"),
        raw(
            "HTTP/1.1 103 TOKEN\r\n\r\nHTTP/1.1 200 TOKEN\r\nTransfer-Encoding: chunked\r\n\r\n"
            "1d\r\n<TOKEN>\r\n0\r\nA: TOKEN\r\n\r\n"
        ),
    ],
    ids=["in pieces", "would compress", "does compress", "until close", "in every other place"],
)
def test_an_echo_is_masked(guest, url):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.ask(url, headers=["Accept-Encoding: gzip", "Connection: close"])
    wire.unread = everything = wire.rest()
    response = wire.response()
    assert response.text == f"<Bearer {MASKED}>" and not response.getheader("content-encoding")
    assert TOKEN.encode() not in everything


@pytest.mark.parametrize(
    "form", ["zlib", "zlib&drip=1", "gzip", "raw", "raw&drip=1", "raw&level=0", "raw&trailer=1234"]
)
def test_deflate_is_unpacked_and_masked_with_any_header_or_none(guest, form):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.open(API)
    for zeros in (0, 70000):
        url = f"{API}/packed?always=deflate&zeros={zeros}&format={form}"
        response = guest.fetch(url, wire=wire)
        assert response.text == f"<Bearer {MASKED}>" + "\0" * zeros
        assert not response.getheader("content-encoding")


@pytest.mark.parametrize("damage", ["cut=1", "cut=-2", "trailer=TOOLONG"])
def test_damaged_deflate_does_not_look_whole(guest, damage):
    guest.follow({"api.lab.test": [INJECT]})
    with pytest.raises((GuestError, http.client.IncompleteRead)):
        guest.fetch(f"{API}/packed?always=deflate&format=raw&{damage}")


def test_a_basic_password_is_masked_decoded_too(guest):
    encoded = base64.b64encode(b"git:" + TOKEN.encode()).decode()
    guest.follow({"api.lab.test": [setting(f"Basic {encoded}")]})
    text = guest.fetch(f"{API}/{TOKEN}?{urllib.parse.quote(TOKEN, safe='')}").text
    assert encoded not in text and TOKEN[:8] not in text and f'"/{MASKED}?*' in text


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        (f"{API}/packed?always=br", "compressed in a way"),
        (
            raw("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 27\r\n\r\nTOKEN"),
            "Content-Length",
        ),
        (raw("HTTP/1.1 200 OK\r\nA: b\r\n TOKEN\r\n\r\n"), "folded"),
        (
            raw("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\nTOKEN"),
            "not asked for",
        ),
    ],
)
def test_a_response_that_cannot_be_searched_is_refused(guest, url, problem):
    guest.follow({"api.lab.test": [INJECT]})
    failure = guest.fetch(url)
    assert failure.status == 502 and problem in failure.text and TOKEN not in failure.text


def test_a_response_that_is_cut_short_does_not_look_whole(guest):
    guest.follow({"api.lab.test": [INJECT]})
    with pytest.raises((GuestError, http.client.IncompleteRead)):
        guest.fetch(raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n"))


def test_events_arrive_as_they_are_sent(guest, lab):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.ask(f"{API}/events?until=go")
    assert wire.until(b"\n\n").endswith(f"data: first Bearer {MASKED}\n\n".encode())
    guest.follow({"api.lab.test": [INJECT], "more.lab.test": []})
    (lab.folder / "go").touch()
    assert b"data: second\n\n" in wire.until(b"0\r\n\r\n")


def test_a_stream_ends_with_the_rule_that_allowed_it(guest):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.ask(f"{API}/events?until=never")
    wire.until(b"\n\n\r\n")
    guest.follow({"api.lab.test": [{"match": {"path": {"exact": "/events"}}, "deny": True}]})
    assert wire.is_cut()


def read_frame(wire):
    first, size = wire.exactly(2)
    return first, wire.exactly(size).decode()


def test_a_websocket_is_masked_across_its_frames(guest, lab):
    guest.follow({"api.lab.test": [INJECT]})
    headers = [
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Key: a",
        "Sec-WebSocket-Extensions: permessage-deflate",
    ]
    wire = guest.ask(f"{API}/socket", headers=headers)
    assert wire.until(b"\r\n\r\n").startswith(b"HTTP/1.1 101")
    start, ping, end = (read_frame(wire) for _ in range(3))
    assert (start[0], ping[0], end[0]) == (0x01, 0x89, 0x80)
    assert start[1] + end[1] == ping[1] == f"Bearer {MASKED}"
    assert read_frame(wire.send("\x81\x82\0\0\0\0hi")) == (0x81, "hi")
    assert lab.headers_seen("sec-websocket-extensions") == []


def test_no_other_upgrade_is_passed_on(guest, lab):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.open(API)
    assert (
        guest.fetch(f"{API}/", headers=["Connection: Upgrade", "Upgrade: h2c"], wire=wire).status
        == 200
    )
    assert guest.fetch(f"{API}/", wire=wire).status == 200
    assert lab.headers_seen("upgrade") == []


def test_bodies_pass_whole_in_both_framings_on_one_connection(guest, lab):
    guest.follow({"api.lab.test": [INJECT]})
    wire = guest.ask(f"{API}/", "POST", ["Transfer-Encoding: chunked", "Expect: 100-continue"])
    assert wire.until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert wire.send("3;a=b\r\nabc\r\n2\r\nde\r\n0\r\nLate: 1\r\n\r\n").response().status == 200
    guest.ask(f"{API}/", "PUT", [f"Content-Length: {2 * MIB}"], wire=wire)("send", "ab", MIB)
    assert wire.response().status == guest.fetch(f"{API}/", "HEAD", wire=wire).status == 200
    bodies = (b"abcde", b"ab" * MIB, b"")
    assert [event["digest"] for event in lab.seen("request")] == [
        hashlib.sha256(body).hexdigest() for body in bodies
    ]
    assert len(lab.seen("connection")) == 1


HOST = "Host: api.lab.test\r\n"
POST = f"POST / HTTP/1.1\r\n{HOST}"
AMBIGUOUS = {
    "two lengths": f"{POST}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "length and chunks": f"{POST}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "a folded header": f"{POST}A: b\r\n c\r\n\r\n",
    "two hosts": f"{POST}{HOST}\r\n",
    "a bad chunk": f"{POST}Transfer-Encoding: chunked\r\n\r\n1\r\nabc\r\n0\r\n\r\n",
    "a whole URL": f"GET http://other.lab.test/ HTTP/1.1\r\n{HOST}\r\n",
    "a tunnel": f"CONNECT other.lab.test:443 HTTP/1.1\r\n{HOST}\r\n",
}


@pytest.mark.parametrize(("url", "rules"), [(API, [INJECT]), ("http://api.lab.test", [])])
def test_ambiguous_requests_reach_no_server(guest, lab, url, rules):
    guest.follow({"api.lab.test": rules})
    for name, text in AMBIGUOUS.items():
        wire = guest.open(url).send(text)
        assert wire.response().status == 400 and wire.is_cut(), name
    assert guest.fetch(f"{url}/", headers=["A: " + "b" * 70000]).status == 431
    assert lab.seen("head") == []


def test_a_guest_that_does_not_read_makes_nothing_grow(release, lab):
    guest = Guest(lab, lab.admit(release).create("slow", "--allow", "api.lab.test"))
    guest.follow({"api.lab.test": [INJECT], "web.lab.test": []})
    size = 48 * MIB
    urls = [
        f"{API}/zeros/{size}",
        f"{API}/packed?always=gzip&zeros={size}",
        f"https://web.lab.test/zeros/{size}",
        f"http://web.lab.test/zeros/{size}",
    ]
    gateway = gateway_of(*release.supervisors())
    guest.fetch(f"{API}/")
    before = peak_mib(gateway)
    wires = [guest.ask(url, headers=["Connection: close"]) for url in urls]
    total, ending = wires[-1]("count")
    assert total > size and ending == "end"
    assert peak_mib(gateway) - before < 12
    guest.close()


def test_a_rule_sees_the_host_that_will_be_sent(guest, lab):
    admin = {"headers": [{"key": {"exact": "host"}, "value": {"exact": "admin.lab.test"}}]}
    guest.follow({"*.lab.test": [{"match": admin, "deny": True}, INJECT]})
    for host in ("admin.lab.test", "ADMIN.lab.test.", "admin.lab.test:443"):
        wire = guest.open("https://admin.lab.test")
        assert guest.fetch(f"https://{host}/", wire=wire).status == 403
    assert guest.fetch(f"{API}/?q=\xc3\xa9").status == 200
    assert [event["target"] for event in lab.seen("request")] == ["/?q=\xc3\xa9"]
    assert [entry["host"] for entry in guest.log(verdict="mask")] == ["api.lab.test"]


def test_a_request_that_is_given_up_tells_its_server_and_frees_its_place(guest, lab):
    guest.follow({"api.lab.test": [INJECT]}, limits={"connections": 1})
    wire = guest.ask(f"{API}/patient")
    wait_for(lambda: lab.seen("request"))
    assert guest.fetch("http://api.lab.test/").status == 429
    wire("close")
    wait_for(lambda: lab.seen("given up"))
    assert guest.fetch(f"{API}/").status == 200


def test_allow_alone_drops_no_rule(guest):
    guest.follow({"api.lab.test": [{"deny": True}]})
    words = ("sandbox", "policy", guest.box.name, "--allow", "web.lab.test")
    assert "would drop the rules" in guest.cordon.refusal(*words, code=2)
    guest.cordon.ok(*words, "--deny-all")
    guest.cordon.ok(*words)
    assert "api.lab.test" not in guest.box.do("policy")
