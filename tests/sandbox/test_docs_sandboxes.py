"""The manual's examples that boot a guest. support/manual.py has the marks."""

import manual
import pytest

PAGES = [page for page in manual.PAGES if any(b.has("guest") for b in manual.blocks_of(page))]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, release, tmp_path):
    # Not the proxy's variables: the examples reach only servers of their own.
    settings = {name: value for name, value in release.env.items() if name.startswith("CORDON_")}
    env = manual.install(tmp_path, release.env["PATH"]) | settings
    manual.follow(page, release.folder, env, with_guests=True)
