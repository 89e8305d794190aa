"""The operator's private authority, which the host's own roots do not have."""

import json
import subprocess

import pytest
from lab import INJECT, TOKEN, policy_text
from served import ServedLab

ALLOW = {"api.lab.test:*": [INJECT], "open.lab.test:*": []}
TERMINATED, PASSED = "https://api.lab.test", "https://open.lab.test"
# Each URL's status, or curl's exit code, which is 60 for a certificate that it does not trust.
STATUSES = 'for url in {}; do curl -so /dev/null -w "%{{http_code}}/%{{exitcode}} " $url || :; done'


def statuses(*urls):
    return STATUSES.format(" ".join(urls))


@pytest.fixture
def inside(cordon, lab):
    lab.forget()
    (cordon.folder / "policy.json").write_text(policy_text(ALLOW))
    lab.admit(cordon).prefix += ["env", "--unset=SSL_CERT_FILE"]
    cordon.home.mkdir(mode=0o700)
    cordon.authorities = cordon.home / "upstream-ca.pem"
    return cordon


def test_both_the_gateway_and_the_guest_trust_it_for_as_long_as_it_is_there(inside, lab):
    key, certificate = ((lab.folder / f"authority.{kind}").read_text() for kind in ("key", "pem"))
    as_saved = f"\ufeff# Ours\n\n{key}\n{certificate}\n".replace("\n", "\r\n")
    inside.authorities.write_text(as_saved)
    box = inside.create("box", "--policy", "policy.json")
    urls = (TERMINATED, PASSED, f"{TERMINATED}:9443", f"{PASSED}:9443")
    assert box.sh(statuses(*urls)) == "200/0 200/0 502/0 000/60"
    assert lab.headers_seen("authorization") == [f"Bearer {TOKEN}"]
    assert box.sh(f"node -e \"fetch('{PASSED}').then(r => console.log(r.status))\"") == "200"
    assert box("grep -q PRIVATE $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS").returncode == 1
    policy = json.loads(box.sh("cat /etc/chromium/policies/managed/cordon.json"))
    _gateways, operators = policy["CACertificates"]
    assert operators == "".join(certificate.splitlines()[1:-1])

    box.do("stop")
    inside.authorities.unlink()
    assert box.sh(statuses(TERMINATED, PASSED)) == "502/0 000/60"


def test_a_tenants_sandbox_trusts_it(inside, lab):
    inside.authorities.write_bytes(b"\xef\xbb\xbf" + (lab.folder / "authority.pem").read_bytes())
    with ServedLab(lab, inside) as server:
        box = server.create(networkPolicy={"allow": {"api.lab.test": [{}], "open.lab.test": []}})
        assert box.sh(statuses(TERMINATED, PASSED)) == "200/0 200/0"
        server.clear()


def test_a_bad_file_is_named_and_keeps_no_machine_without_a_network_from_starting(inside, lab):
    source = lab.folder / "authority.pem"
    good = source.read_bytes()
    der = subprocess.check_output(["openssl", "x509", "-in", source, "-outform", "DER"])
    for content, problem in [
        (der, "must be PEM"),
        (good.decode().encode("utf-16"), "must be PEM"),
        (good + good[:200], "damaged"),
        (good * 2000, "more than 512 KiB"),
    ]:
        inside.authorities.write_bytes(content)
        message = inside.refusal("serve", "--listen", "127.0.0.1:0")
        assert f"{inside.authorities} has" in message and problem in message
    assert "upstream-ca.pem has" in inside.refusal(
        "exec", "--policy", "policy.json", "true", code=125
    )
    assert inside.ok("exec", "echo", "started") == "started"
