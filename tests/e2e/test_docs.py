"""The manual's examples work, and its links lead somewhere. support/manual.py has the marks."""

import os
import re

import manual
import pytest
from manual import PAGES, ROOT, Block, blocks_of


def markdown_files():
    for folder, subfolders, names in os.walk(ROOT):
        skipped = ("build", "node_modules", "dist")
        subfolders[:] = [name for name in subfolders if name[0] != "." and name not in skipped]
        yield from (os.path.relpath(f"{folder}/{n}", ROOT) for n in names if n.endswith(".md"))


def prose_of(path):
    return manual.BLOCK.sub("", path.read_text())


def anchors_of(path):
    """As GitHub makes them."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", prose_of(path), re.M):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        numbered = (f"{anchor}-{number}" for number in range(1, len(anchors) + 2))
        anchors.add(next(name for name in (anchor, *numbered) if name not in anchors))
    return anchors


def links_of(path):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(path)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def is_broken(path, link):
    name, _, anchor = link.partition("#")
    target = path.parent / name if name else path
    return not target.exists() or (anchor != "" and anchor not in anchors_of(target))


def unchecked(blocks):
    """The places of the blocks that nothing would run or compare, and that give no reason."""
    places = []
    for index, block in enumerate(blocks):
        later = [each for each in blocks[index + 1 :] if each.kind not in ("skip", "output")]
        if block.kind == "file":
            is_checked = any(block.file in each.text for each in later)
        elif block.kind == "output":
            is_checked = index > 0 and blocks[index - 1].kind in ("sh", "program")
        else:
            is_checked = block.kind is not None
        if not is_checked:
            places.append(block.place)
    return places


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return manual.install(tmp_path_factory.mktemp("packages")) | {"CORDON_ACCEL": "tcg"}


@pytest.mark.parametrize("page", sorted(markdown_files()))
def test_links(page):
    assert [link for link in links_of(ROOT / page) if is_broken(ROOT / page, link)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / link.partition("#")[0]).resolve() for link in links_of(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index}


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_run_or_says_why_not(page):
    assert unchecked(blocks_of(page)) == []
    # Such as an indented fence, or a mark that has come apart from its block.
    assert re.findall(r"```.*|~~~.*|<!-- test.*", prose_of(ROOT / page)) == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_examples(page, env, tmp_path):
    manual.follow(page, tmp_path, env, with_guests=False)


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("", "a diagram\n", ""),
        ("json", "{}\n", ""),
        ("text", "the output of nothing\n", ""),
        ("js", "1\n", "file unused.js"),
        ("sh", "true\n", "skip:"),
        ("sh", "true\n", "gust"),
    ],
)
def test_an_unchecked_block_is_found(language, text, words):
    assert unchecked([Block("here", language, text, words)]) == ["here"]


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("sh", "false\ntrue\n", ""),
        ("sh", "if\n", ""),
        ("console", "$ echo one\ntwo\n", ""),
        ("console", "$ echo one\n", ""),
        ("console", "$ false\n", ""),
        ("python", "raise SystemExit(1)\n", ""),
        ("json", '{"tools": {"a": {"command": ["cat"], "aproval": true}}}\n', ""),
        ("json", '{"mcpServers": {"a": {"command": "missing"}}}\n', ""),
        ("json", '{"alow": []}\n', "policy"),
    ],
)
def test_a_wrong_example_fails(language, text, words, env, tmp_path):
    reader = manual.Reader(tmp_path, env)
    try:
        with pytest.raises(AssertionError, match="here"):
            reader.follow([Block("here", language, text, words)], with_guests=False)
    finally:
        reader.close()
