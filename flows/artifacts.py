"""The summary that a run leaves in the dashboard: what the command line would print, as Markdown."""

import re
from collections.abc import Iterable

from prefect.artifacts import create_markdown_artifact

from ctxdask.commands import TextTable, cell_text


def _text(words: str) -> str:
    """Names and paths are the user's, so nothing in them may act as Markdown, HTML or a link."""
    # Markdown finds addresses even in escaped text, but not in code.
    parts = re.split(r"(\S*(?:[/\\@]|www\.)\S*)", words.strip(), flags=re.IGNORECASE)
    return "".join(
        _code(part) if place % 2 else re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", part)
        for place, part in enumerate(parts)
    )


def _code(word: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    return f"{fence} {word} {fence}"


def _table(table: TextTable) -> str:
    def row(cells: Iterable[object]) -> str:
        return "|".join(["", *(re.sub(r"(?<!\\)\|", r"\|", _text(cell_text(cell))) for cell in cells), ""])

    rows = [row(table.header), "|:-" + "|-:" * (len(table.header) - 1) + "|", *map(row, table.rows)]
    return (f"**{_text(table.title)}**\n\n" if table.title else "") + "\n".join(rows)


def markdown(lines: Iterable[str | TextTable]) -> str:
    """A first line of text is the verdict, and becomes the heading."""
    blocks: list[str] = []
    for line in lines:
        if isinstance(line, TextTable):
            blocks.append(_table(line))
        else:
            blocks.append(("" if blocks else "### ") + "\n- ".join(map(_text, line.splitlines())))
    return "\n\n".join(blocks)


def summarise(command: str, lines: Iterable[str | TextTable]) -> None:
    text = markdown(lines)
    verdict = text.partition("\n")[0].removeprefix("### ") if text.startswith("#") else None
    create_markdown_artifact(text, key=f"{command}-summary", description=verdict)
