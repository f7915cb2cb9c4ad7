"""Every link leads somewhere, and every block is taken by one of this folder's tests."""

import os
import re
from pathlib import Path

import pytest
from pages import PAGES, ROOT, blocks_in, parse

HERE = Path(__file__).parent
# Each `sh` and `cmake` block runs as it is. `text` is output or syntax.
LANGUAGES = {"sh", "cmake", "c", "cpp", "python", "text"}


def target_of(page, link):
    path, _, anchor = link.partition("#")
    return os.path.normpath(Path(page).parent / path) if path else page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in PAGES[page].links:
        if not link.startswith("https://"):
            path, anchor = target_of(page, link)
            assert (ROOT / path).exists(), link
            assert not anchor or anchor in PAGES[path].anchors, link


@pytest.mark.parametrize("page", PAGES)
def test_named_files_exist(page):
    folders = "bench|cli|cmake|compat|docs|examples|python|scripts|src|tests"
    text = (ROOT / page).read_text(encoding="utf-8")
    paths = re.findall(rf"`((?:{folders})/[\w./-]*)[` ]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_is_reached_from_the_readme():
    reached = ["README.md"]
    for page in reached:
        targets = {target_of(page, link)[0] for link in PAGES[page].links}
        reached += targets.intersection(PAGES).difference(reached)
    assert set(reached) == set(PAGES)


def test_every_block_has_a_language_that_is_run():
    blocks = [block for page in PAGES.values() for block in page.blocks]
    assert [block.name for block in blocks if block.language not in LANGUAGES] == []


@pytest.mark.parametrize(
    ("language", "files", "mention"),
    [
        ("c", "*.c.in", r"@(.+)@"),
        ("cpp", "*.c?*.in", r"@(.+)@"),
        ("python", "test_python.py", r'run\(\s*"(\S+#.+?)"'),
    ],
)
def test_every_fragment_has_a_setting(language, files, mention):
    text = "".join(path.read_text() for path in HERE.glob(files))
    assert set(re.findall(mention, text)) == set(blocks_in(language))


def test_a_page_is_parsed_as_github_does():
    page = parse("a", "# `b --c`, D\n[e](f#g) `[h](i)`\n```sh\n# j\n```\n```sh\n```\n## b --c d\n")
    assert page.anchors == ["b---c-d", "b---c-d-1"]
    assert page.links == ["f#g"]
    assert [(block.name, block.text) for block in page.blocks] == [
        ("a#b---c-d", "# j\n"),
        ("a#b---c-d 2", ""),
    ]
