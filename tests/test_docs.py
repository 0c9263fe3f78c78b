"""The README and the docs: their examples run, their other commands parse, and their links lead somewhere."""

import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from ctxdask.cli.main import main

from support.runs import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def commands(block):
    """The arguments of each `ctxdask` line, up to any pipe, redirection or `&`."""
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.match(r"\s*(?:\$ )?(?:\w+=\S+ )*ctxdask (.*)", line):
            words = shlex.split(found[1], comments=True)
            yield list(takewhile(lambda word: not re.match(r"[|&;]|\d?>", word), words))


def examples(page):
    """In order: the text of each Python block, and the arguments of each command."""
    for token in tokens(page):
        if token.type == "fence" and token.info == "python":
            # Padded, so that a traceback gives the line in the page.
            yield "\n" * (token.map[0] + 1) + token.content
        elif token.type in ("fence", "code_block"):
            yield from commands(token.content)


def runs_on_the_demo(example):
    return isinstance(example, str) or any(word.startswith("demo/") for word in example)


def pages(wanted=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pages(lambda page: any(map(runs_on_the_demo, examples(page))))
def test_examples_run(page, demo_folder, tmp_path, monkeypatch):
    shutil.copytree(demo_folder, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in filter(runs_on_the_demo, examples(page)):
        if isinstance(example, str):
            exec(compile(example, str(page), "exec"), names)
        else:
            cli(*example)


def refusal(arguments):
    if arguments[0].startswith("-"):
        command, rest = main, arguments
    elif (command := main.get_command(None, arguments[0])) is None:
        return "no such command"
    else:
        rest = arguments[1:]
    try:
        command.make_context(arguments[0], list(rest))
    except click.UsageError as error:
        return error.format_message()
    except click.exceptions.Exit:
        pass
    return None


@pages()
def test_commands_parse(page):
    listed = [example for example in examples(page) if isinstance(example, list)]
    assert {shlex.join(arguments): why for arguments in listed if (why := refusal(arguments))} == {}


def headings(page):
    listed = tokens(page)
    titles = (listed[place + 1].content for place, token in enumerate(listed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in headings(target))


@pages()
def test_relative_links_lead_somewhere(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = (child.attrGet("href") or child.attrGet("src") for child in inline)
    assert [link for link in links if link and ":" not in link and not leads_somewhere(link, page)] == []
