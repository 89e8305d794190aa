"""Debian's Chromium, which can reach only loopback."""

import contextlib
import shlex
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]

expect.set_options(timeout=30000)


@contextlib.contextmanager
def chromium(prefix=()):
    """`prefix` is a command to run it under."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        program = Path(folder, "chromium")
        program.write_text(f'#!/bin/sh\nexec {shlex.join([*prefix, "chromium"])} "$@"\n')
        program.chmod(0o700)
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def sign_in(browser, url, key, width=1000, **options):
    """The page keeps what it has logged in `complaints`, and what it has asked for in `urls`."""
    page = browser.new_page(viewport={"width": width, "height": 800}, **options)
    page.complaints, page.urls = [], []
    page.on(
        "console",
        lambda message: message.type != "verbose" and page.complaints.append(message.text),
    )
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: page.urls.append(request.url))
    page.goto(url)
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.insert_text(key)
    page.keyboard.press("Enter")
    return page


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
