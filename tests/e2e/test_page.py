"""The page, in Chromium. Its sandboxes are tested where there are some."""

import pytest
from browsing import chromium, fits, sign_in
from conftest import wait_for
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

SOURCE = 'await orders.list("all");\r\n// then\r\nreturn await orders.refund(input);\r\n'
MARKUP = '<img src=x onerror="window.owned=1"><script>window.owned=1</script>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def server(sanitized, serve, browser):
    sanitized.tool("orders.list")
    sanitized.tool("orders.refund", approval=True)
    sanitized.tool("login", 'echo "${CORDON_RESOLUTION:-7}"; [ "$CORDON_RESOLUTION" ] || exit 75')
    yield serve()
    for context in browser.contexts:
        context.close()


def test_approving_by_keyboard_alone(server, browser):
    page = sign_in(browser, server.url, server.key("approver"))
    expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
    run = server.run(SOURCE, input={"id": "o-1", "cents": 0.1})
    card = page.get_by_role("article")
    expect(card.get_by_role("heading", level=2)).to_have_text("orders.refund")
    expect(card).to_contain_text('"cents": 0.1')
    expect(card.locator("mark")).to_have_text("return await orders.refund(input);")
    expect(card.get_by_role("listitem")).to_have_text('orders.list("all")fulfilled')

    for name in (run["id"], "Source", "Note"):
        page.keyboard.press("Tab")
        expect(
            card.get_by_role("link") if name == run["id"] else card.get_by_label(name)
        ).to_be_focused()
    page.keyboard.type("checked twice\n")
    assert server.get("/v1/approvals")["approvals"] == run["approvals"]
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(card.get_by_role("status")).to_contain_text("approved by the approver")
    assert server.finish(run)["value"] == {"id": "o-1", "cents": 0.1}

    card.get_by_role("link").press("Enter")
    timeline = page.locator(".timeline > li")
    expect(timeline).to_contain_text(
        ["Started", "orders.list", "Paused", "checked twice", "Completed"]
    )
    assert page.complaints == [] and all(url.startswith(server.url + "/") for url in page.urls)


def test_an_approver_sees_every_digit(server, browser):
    page = sign_in(browser, server.url, server.key("approver"))
    source = "await orders.list(input); return await orders.refund(input + 1n)"
    run = server.run(source, input=1234567890123456789)
    card = page.get_by_role("article")
    expect(card.locator("pre").first).to_contain_text("1234567890123456790")
    expect(card.get_by_role("listitem")).to_contain_text("orders.list(1234567890123456789)")

    server.decide(run["approvals"][0])
    server.finish(run)
    card.get_by_role("link").click()
    expect(page.locator(".timeline")).to_contain_text("orders.refund(1234567890123456790)")
    for title, digits in (("Value", "1234567890123456790"), ("Input", "1234567890123456789")):
        expect(page.locator(f"h3:text-is('{title}') + pre")).to_have_text(digits)


def test_no_card_moves_when_another_is_decided(server, browser):
    first, second = (server.run(SOURCE, input=n) for n in (1, 2))
    page = sign_in(browser, server.url, server.key("approver"))
    cards = page.get_by_role("article")
    deny = cards.nth(1).get_by_role("button", name="Deny")
    cards.nth(1).get_by_label("Note").fill("no")
    place = deny.bounding_box()
    server.decide(first["approvals"][0])
    question = server.run("return await login()")
    expect(cards.first.get_by_role("button", name="Approve")).to_be_disabled()
    expect(cards).to_have_count(3)
    assert deny.bounding_box() == place
    deny.click()
    assert server.finish(second)["error"]["message"].endswith("no")

    for answer, said in (('1,"note":"x"', "Nothing was decided"), ("9007199254740993", "approved")):
        cards.last.get_by_label("Answer").fill(answer)
        cards.last.get_by_role("button", name="Approve").click()
        expect(cards.last.get_by_role("status")).to_contain_text(said)
    assert (
        server.get(f"/v1/approvals/{question['approvals'][0]['id']}")["value"] == 9007199254740993
    )


def test_what_an_agent_wrote_stays_text_at_a_phones_width(server, browser):
    hostile = f"{MARKUP} pay\u202eevil\u200b\U000e0041\u3164 {'w' * 300}"
    run = server.run(
        f"// {hostile}\nconsole.log(input); await orders.list(input); await orders.refund(input)",
        input=hostile,
    )
    page = sign_in(browser, server.url, server.key("approver"), width=360)

    def check(count):
        expect(page.locator(".unseen", has_text="U+202E")).to_have_count(count)
        text = page.locator("main").inner_text()
        assert "<img src=x onerror=" in text and not set(text) & set("\u202e\u200b\U000e0041\u3164")
        assert page.locator("main img, main script").count() == 0 and fits(page)

    check(3)
    page.get_by_role("link", name="Runs").click()
    check(1)
    page.get_by_role("link", name=run["id"]).click()
    check(4)
    assert page.evaluate("window.owned") is None and page.complaints == []


def test_the_policy_refuses_markup_and_other_origins(server, browser, receiver):
    page = sign_in(browser, server.url, server.key("approver"))
    for code in (
        "document.body.innerHTML = '<b>'",
        f"fetch('{receiver.url}', {{method: 'POST', body: 'x'}})",
    ):
        with pytest.raises(Exception, match=r"TrustedHTML|Failed to fetch"):
            page.evaluate(code)
    assert receiver.seen == [] and page.context.cookies() == []


def test_another_site_cannot_decide(server, browser, receiver):
    run = server.run(SOURCE, input=1)
    page = sign_in(browser, server.url, server.key("approver"))
    expect(page.get_by_role("article")).to_be_visible()
    path = f"/v1/approvals/{run['approvals'][0]['id']}/approve"
    page.goto(receiver.url)
    options = {"method": "POST", "mode": "no-cors", "credentials": "include"}
    page.evaluate("(given) => fetch(...given).catch(() => {})", [server.url + path, options])
    wait_for(lambda: server.log(path=path, code="cross_origin"))
    assert server.get("/v1/approvals")["approvals"] == run["approvals"]


def test_an_agents_key_gets_no_buttons_and_a_wrong_one_a_reason(server, browser):
    server.run(SOURCE, input=1)
    page = sign_in(browser, server.url, server.key())
    expect(page.get_by_role("article")).to_contain_text("cannot decide")
    expect(page.get_by_role("button")).to_have_text(["Sign out"])
    page = sign_in(browser, server.url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("there is no such key")
    expect(page.get_by_label("Key")).to_be_focused()


def test_no_agent_buries_an_approval_or_floods_a_card(server, browser):
    server.run("await Promise.all(Array.from({ length: 20 }, (_, n) => login(n)))")
    large = server.run("\n" * 200_000 + "await login('a\\u200b'.repeat(20_000) + 'end')")
    page = sign_in(browser, server.url, server.key("approver"))
    page.get_by_role("link", name="Later ones").click()
    card = page.get_by_role("article")
    expect(card).to_have_count(1)
    expect(card.locator("mark")).to_have_attribute("data-line", "200001")
    assert card.locator("*").count() < 6000
    for _ in range(4):
        expect(card.locator("pre").first).not_to_contain_text("end")
        card.get_by_role("button", name="characters are not shown").click()
    expect(card.locator("pre").first).to_contain_text("end")
    page.goto(f"{server.url}/#runs/{large['id']}")
    page.get_by_role("link", name="Decide").click()
    expect(card).to_have_count(1)
