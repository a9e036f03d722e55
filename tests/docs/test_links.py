"""Every relative link in the project's Markdown leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.docs.follower import ROOT

MARKDOWN = MarkdownIt().enable("table")


@cache
def tokens_of(page):
    return MARKDOWN.parse(page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them of headings: in lower case, without punctuation, and numbered if they repeat."""
    seen = Counter()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children if part.type in ("text", "code_inline"))
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links_of(tokens):
    for token in tokens:
        yield from (token.attrs[name] for name in ("href", "src") if name in token.attrs)
        if token.type in ("html_block", "html_inline"):
            yield from re.findall(r'(?:href|src)="([^"]*)"', token.content)
        yield from links_of(token.children or ())


def broken_links(page):
    for link in links_of(tokens_of(page)):
        url = urlsplit(link)
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        if not url.scheme and not leads_somewhere(target, unquote(url.fragment)):
            yield link


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors_of(target)))


def pages_in(folder):
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith(".") and path.name != "node_modules":
            yield from pages_in(path)
        elif path.suffix == ".md":
            yield path


def test_every_link_and_anchor_resolves():
    pages = list(pages_in(ROOT))
    assert ROOT / "docs/tutorials/shader.md" in pages
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page_of_the_manual():
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("docs/tutorials/*.md")]
    listed = {ROOT / urlsplit(link).path for link in links_of(tokens_of(ROOT / "README.md"))}
    assert not [page.name for page in pages if page not in listed]


def test_each_kind_of_broken_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# What `best` gives, and why?\n## Limits\n## Limits\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n"
        "[a](other.md#what-best-gives-and-why) [b](other.md#limits-1) [c](#top) [d](https://example.org/x)\n"
        "`[code](no-link.md)` [e](gone.md) [f](other.md#limits-2) [g](#bottom) ![h](gone.png)\n\n"
        '<img src="lost.png">\n\n'
        "| in |\n|---|\n| [a table](other.md#top) |\n"
    )
    broken = ["gone.md", "other.md#limits-2", "#bottom", "gone.png", "lost.png", "other.md#top"]
    assert list(broken_links(page)) == broken
