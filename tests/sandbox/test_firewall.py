"""What a guest can reach. Public and special addresses are in test_decide.c, with no packet."""

import struct
import time

import pytest
from conftest import wait_for
from lab import LISTED, SIX, UNLISTED, GuestError


def question(*labels, kind=1):
    name = b"".join(bytes([len(label)]) + label for label in labels) + b"\0"
    return (struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack(">2H", kind, 1)).decode(
        "latin-1"
    )


def does_not_resolve(guest, name):
    with pytest.raises(GuestError, match="Name or service not known"):
        guest("resolve", name)
    return True


@pytest.mark.parametrize("policy", ['"deny-all"', "{}", '{"allow": []}', '{"allow": {}}'])
def test_an_empty_policy_denies_everything(guest, lab, policy):
    guest.cordon.ok("sandbox", "policy", "net", "-", stdin=policy.encode())
    assert does_not_resolve(guest, "api.lab.test")
    assert guest.fetch(f"http://{LISTED}/").status == 403
    assert guest.connect(LISTED, 22).is_cut()
    assert lab.seen("dns") == lab.seen("connection") == []


def test_names_are_allowed_exactly_or_by_subdomain(guest, lab):
    guest.follow({"api.lab.test": [], "*.wide.lab.test": []})
    for name in ("xapi.lab.test", "a.api.lab.test", "wide.lab.test", "xwide.lab.test", "lab.test"):
        assert does_not_resolve(guest, name)
    names = ["api.lab.test", "a.wide.lab.test", "a.b.wide.lab.test"]
    stand_ins = {guest("resolve", name) for name in names}
    assert len(stand_ins) == 3 and all(each.startswith("198.1") for each in stand_ins)
    assert lab.seen("dns") == []
    assert [guest.fetch(f"http://{name}/").status for name in names] == [200] * 3
    assert {event["name"] for event in lab.seen("dns")} == set(names)


def test_a_name_has_one_canonical_form(guest, lab):
    guest.follow(["API.lab.test.", "Bücher.lab.test"])
    assert guest("resolve", "aPi.LAB.test.") == guest("resolve", "api.lab.test")
    assert guest.fetch("http://API.lab.test./").status == 200
    assert guest.fetch("http://xn--bcher-kva.lab.test/").status == 200
    assert lab.headers_seen("host") == ["api.lab.test", "xn--bcher-kva.lab.test"]


@pytest.mark.parametrize(
    ("labels", "kind", "code", "answers"),
    [
        ((b"a", b"lab", b"test"), 1, 0, 1),
        ((b"a", b"lab", b"test"), 16, 0, 0),
        ((b"a", b"lab", b"test"), 28, 0, 0),
        ((b"a.lab", b"test"), 1, 3, 0),
        ((b"a\0", b"lab", b"test"), 1, 3, 0),
        ((b"a b", b"lab", b"test"), 1, 3, 0),
        ((b"secret", b"other", b"test"), 16, 3, 0),
    ],
)
def test_a_question_to_any_server_is_answered_by_the_gateway(
    guest, lab, labels, kind, code, answers
):
    guest.follow(["*.lab.test"], subnets={"allow": [f"{LISTED}/32"]})
    reply = guest("datagram", LISTED, 53, question(*labels, kind=kind)).encode("latin-1")
    assert (reply[3] & 15, reply[7]) == (code, answers)
    assert lab.seen("dns") == []


def test_other_udp_is_refused_at_once(guest):
    guest.follow([f"{LISTED}:*"])
    with pytest.raises(GuestError, match="ConnectionRefused"):
        guest("datagram", LISTED, 443, "quic")


def test_ports_are_80_and_443_unless_one_is_given(guest, lab):
    guest.follow(["web.lab.test", "alt.lab.test:8080"])
    assert guest.fetch("http://web.lab.test/").status == 200
    assert guest.fetch("http://alt.lab.test:8080/").status == 200
    wire = guest.open("https://web.lab.test/")
    assert wire.issuer == "lab authority"
    assert guest.fetch("https://web.lab.test/", wire=wire).status == 200
    lab.forget()
    refusal = guest.fetch("http://web.lab.test:8080/")
    assert (refusal.status, refusal.text) == (
        403,
        "cordon: blocked web.lab.test:8080: its port is not allowed (policy: allow)\n",
    )
    assert guest.fetch("http://alt.lab.test/").status == 403
    with pytest.raises(GuestError, match="ACCESS_DENIED"):
        guest.open("https://web.lab.test:8443/")
    assert guest.connect("web.lab.test", 22).is_cut()
    assert lab.seen("connection") == []


@pytest.mark.parametrize("first", ["\0\0\0\x08\x04\xd2\x16\x2f", "PING\r\n", "ping", "two words"])
def test_any_protocol_works_by_name_and_can_half_close(guest, first):
    guest.follow(["db.lab.test:5432"])
    wire = guest.connect("db.lab.test", 5432).send(first)
    assert wire.exactly(len(first)) == first.encode("latin-1")
    wire.send("\nmore")("end")
    assert wire.rest() == b"\nmorebye"


def test_a_server_can_speak_first(guest):
    guest.follow(["git.lab.test:22"])
    wire = guest.connect("git.lab.test", 22)
    assert wire.until(b"\n") == b"SSH-2.0-lab\r\n"
    assert wire.send("SSH-2.0-guest\r\n").until(b"\n") == b"SSH-2.0-guest\r\n"


def test_subnets_allow_bare_addresses_and_deny_wins(guest, lab):
    guest.follow(["api.lab.test"], subnets={"allow": ["10.0.0.0/8", "fd77::/16"]})
    for host in (LISTED, UNLISTED, f"[{SIX}]", "api.lab.test"):
        assert guest.fetch(f"http://{host}:80/").status == 200
    guest.follow(
        ["api.lab.test", LISTED], subnets={"allow": ["10.0.0.0/8"], "deny": ["10.77.0.0/24"]}
    )
    assert guest.fetch(f"http://{UNLISTED}/").status == 200
    lab.forget()
    for host in (LISTED, f"[::ffff:{LISTED}]", "api.lab.test"):
        assert "subnets.deny" in guest.fetch(f"http://{host}/").text
    assert guest.fetch(f"http://[{SIX}]/").status == 403
    assert lab.seen("connection") == []


@pytest.mark.parametrize("name", ["inside", "loop", "mapped"])
def test_a_name_that_leads_inside_is_refused_unless_that_is_listed(guest, lab, name):
    url = f"http://{name}.lab.test/"
    guest.follow(["*.lab.test"])
    refusal = guest.fetch(url)
    assert (refusal.status, lab.seen("connection")) == (403, [])
    assert "the host's own (policy: privateRanges)" in refusal.text
    guest.follow(["*.lab.test"], privateRanges=["10.99.0.0/16", "127.0.0.0/8"])
    assert guest.fetch(url).status == 200


@pytest.mark.parametrize(
    "policy",
    [
        '"allow-all"',
        '{"allow": ["*"], "privateRanges": ["10.0.0.0/8"]}',
        '{"subnets": {"allow": ["0.0.0.0/0"]}, "allow": ["api.lab.test"]}',
    ],
)
def test_everything_means_public_addresses_only(guest, lab, policy):
    guest.cordon.ok("sandbox", "policy", "net", "-", stdin=policy.encode())
    assert [guest.fetch(f"http://{host}/").status for host in ("api.lab.test", LISTED)] == [403] * 2
    assert lab.seen("dns") and lab.seen("connection") == []


def test_only_an_address_that_was_checked_is_dialled(guest, lab):
    guest.follow(["*.lab.test", "filed.test"])
    for name in ("mixed.lab.test", "rebind.lab.test", "filed.test", "six.lab.test"):
        assert guest.fetch(f"http://{name}/").status == 200
    assert guest.fetch("http://rebind.lab.test/").status == 403
    assert [event["address"] for event in lab.seen("connection")] == [LISTED] * 3 + [SIX]


def test_a_failure_says_what_failed(guest):
    guest.follow(["missing.lab.test", "api.lab.test:81"])
    assert "its name does not resolve" in guest.fetch("http://missing.lab.test/").text
    failure = guest.fetch("http://api.lab.test:81/")
    assert failure.status == 502 and "Connection refused" in failure.text


@pytest.mark.parametrize("rules", [[], [{}]])
def test_the_sni_must_be_the_name_that_was_connected_to(guest, lab, rules):
    guest.follow({"api.lab.test": rules, "other.lab.test": []})
    for name in ("other.lab.test", None):
        with pytest.raises(GuestError, match="ACCESS_DENIED"):
            guest.connect("api.lab.test", 443)("start_tls", name)
    assert lab.seen("connection") == []
    assert guest.connect("api.lab.test", 443)("start_tls", "API.lab.test.")


@pytest.mark.parametrize(
    ("url", "rules"),
    [("http://api.lab.test", []), ("http://api.lab.test:8080", []), ("https://api.lab.test", [{}])],
)
def test_so_must_the_host_of_every_request(guest, lab, url, rules):
    guest.follow({"api.lab.test:*": rules, "other.lab.test": []})
    wire = guest.open(url)
    assert guest.fetch(f"{url}/one", wire=wire).status == 200
    assert guest.fetch("http://other.lab.test/two", wire=wire).status == 403
    assert [event["target"] for event in lab.seen("head")] == ["/one"]


def test_a_request_cannot_pass_for_another_protocol(guest, lab):
    guest.follow(["api.lab.test:*"])
    request = "GET / HTTP/1.1\r\nHost: other.lab.test\r\n\r\n"
    assert guest.connect("api.lab.test", 80).send("\0" + request).is_cut()
    for disguise in ("\r\n" + request, request.lower(), request.replace("GET", "FETCH")):
        assert guest.connect("api.lab.test", 8080).send(disguise).response().status in (400, 403)
    slow = guest.connect("api.lab.test", 5432).send(request[:8])
    assert slow.exactly(8) and slow.send(request[8:]).is_cut()
    assert lab.seen("head") == [] and len(lab.seen("bytes")) == 1


def test_a_host_with_rules_cannot_be_reached_around_them(guest, lab):
    rules = {"api.lab.test": [{"deny": True}], "*.lab.test:*": []}
    guest.follow(rules, subnets={"allow": ["10.77.0.0/16"]})
    assert guest.fetch("http://api.lab.test:8080/").status == 403
    assert guest.connect("api.lab.test", 443).send("SSH-2.0-guest\r\n").is_cut()
    assert guest.fetch("http://api.lab.test/", wire=guest.connect(LISTED, 80)).status == 403
    with pytest.raises(GuestError, match="ACCESS_DENIED"):
        guest.connect(LISTED, 443)("start_tls", "api.lab.test")
    assert lab.seen("connection") == []
    assert guest.connect(LISTED, 443)("start_tls", "web.lab.test") == "lab authority"


def test_a_new_policy_closes_only_what_it_no_longer_allows(guest, lab):
    guest.follow(["a.lab.test:5432", "b.lab.test:5432", "c.lab.test", "d.lab.test:5432"])
    kept, dropped, moved = (guest.connect(f"{name}.lab.test", 5432) for name in "abd")
    unread = guest.open("https://c.lab.test/")
    assert all(wire.send("\0").exactly(1) for wire in (kept, dropped, moved))
    stale = guest("resolve", "b.lab.test")
    guest.follow({"a.lab.test:5432": [], "c.lab.test": [{}], "d.lab.test:5432": []})
    assert dropped.is_cut() and unread.is_cut() and guest.connect(stale, 5432).is_cut()
    assert kept.send("x").exactly(1) == b"x"
    assert len(guest.log(reason="a new policy closed it")) == 2
    guest.follow(["d.lab.test:5432"], privateRanges=[])
    assert moved.is_cut()


def test_a_wrong_policy_leaves_the_old_one_in_force(guest):
    guest.follow(["api.lab.test"])
    wire, before = guest.open("http://api.lab.test/"), guest.box.do("policy")
    for text, problem in [
        ('{"allow": {"b.lab.test": [{"denny": true}]}}', 'allow["b.lab.test"][0].denny is not a'),
        (
            '{"allow": {"b.lab.test": [{"transform": [{"headers": {"a": {"env": "UNSET"}}}]}]}}',
            "headers.a: the variable UNSET is not set",
        ),
    ]:
        assert problem in guest.cordon("sandbox", "policy", "net", "-", stdin=text.encode()).stderr
    refusal = guest.cordon.refusal(
        "sandbox", "policy", "net", "--allow", "b.lab.test", env={"HTTPS_PROXY": "socks5://u:pw@x"}
    )
    assert "HTTPS_PROXY must be like" in refusal and "pw@" not in refusal
    assert guest.fetch("http://api.lab.test/", wire=wire).status == 200
    assert does_not_resolve(guest, "b.lab.test") and guest.box.do("policy") == before


def test_connections_are_capped(guest):
    guest.follow(["api.lab.test"], limits={"connections": 2})
    wires = [guest.open("http://api.lab.test/") for _ in range(2)]
    refusal = guest.fetch("http://api.lab.test/")
    assert refusal.status == 429 and "limits.connections" in refusal.text
    assert guest.fetch("http://api.lab.test/", wire=wires[0]).status == 200
    wires[1]("close")
    wait_for(lambda: guest.fetch("http://api.lab.test/").status == 200)


def test_the_rate_is_capped(guest):
    guest.follow(["api.lab.test"])
    wire = guest.open("http://api.lab.test/")
    guest.follow(["api.lab.test"], limits={"requestsPerSecond": 2})
    text = wire.send("GET / HTTP/1.1\r\nHost: api.lab.test\r\n\r\n" * 50).rest().decode()
    assert 1 <= text.count("HTTP/1.1 200") < 50 and "HTTP/1.1 429" in text
    assert guest.log(rule="limits.requestsPerSecond", verdict="deny")
    time.sleep(1)
    assert guest.fetch(f"http://{LISTED}/").status == 403


def test_every_decision_is_logged(guest):
    guest.follow(["api.lab.test"])
    guest.fetch("http://api.lab.test/a?key=private")
    assert does_not_resolve(guest, "other.test")
    rows = guest.cordon.listing("sandbox", "network", "net")[-len(guest.log()) :]
    assert all(row.pop("timeMs") > 0 and row.pop("number") > 0 for row in rows)
    allowed = {"verdict": "allow", "host": "api.lab.test", "rule": "allow[0]"}
    assert allowed | {"kind": "dns", "method": "A"} in rows
    assert allowed | {"kind": "request", "port": 80, "method": "GET", "path": "/a"} in rows
    assert allowed | {"kind": "connection", "port": 80, "address": LISTED} in rows
    assert rows[-1]["verdict"] == "deny" and rows[-1]["allow"] == "other.test"
    assert "GET api.lab.test:80/a " in guest.box.do("network")


def through_proxy(guest, lab, url, **env):
    lab.forget()
    guest.follow(
        {"*.lab.test:*": [], "ruled.lab.test": [{}]},
        env={"HTTPS_PROXY": f"http://me:p%40ss@{UNLISTED}:3128"} | env,
    )
    return guest.fetch(url), [event["lines"] for event in lab.seen("proxy")]


@pytest.mark.parametrize("name", ["api", "ruled"])
def test_a_proxy_is_asked_for_the_address_that_was_checked(guest, lab, name):
    response, (lines,) = through_proxy(guest, lab, f"https://{name}.lab.test/")
    assert response.status == 200 and lines[0] == f"CONNECT {LISTED}:443 HTTP/1.1"
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in lines


def test_a_proxy_gets_nothing_that_is_refused_and_names_only_if_told(guest, lab):
    response, asked = through_proxy(guest, lab, "http://inside.lab.test/")
    assert (response.status, asked) == (403, [])
    response, asked = through_proxy(guest, lab, "http://missing.lab.test/")
    assert "CORDON_PROXY_RESOLVES" in response.text and asked == []
    response, asked = through_proxy(
        guest, lab, "http://missing.lab.test/", CORDON_PROXY_RESOLVES="1"
    )
    assert (response.status, asked[0][0]) == (200, "CONNECT missing.lab.test:80 HTTP/1.1")
    response, asked = through_proxy(guest, lab, "http://api.lab.test:8443/")
    assert response.status == 502 and "the proxy gave no tunnel: it answered 403" in response.text
    response, asked = through_proxy(guest, lab, "http://api.lab.test/", NO_PROXY="x, .lab.test")
    assert (response.status, asked) == (200, [])
