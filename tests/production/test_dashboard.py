"""The dashboard's forms and summaries, with no server."""

import pytest
from lxml import html
from markdown_it import MarkdownIt

from ctxdask.commands import COMMANDS, TextTable
from ctxdask.errors import InputError
from ctxdask.flows.artifacts import markdown
from ctxdask.flows.forms import entered

NAMES = [
    "<b>x</b>",
    "*a* _b_ ~~c~~",
    "![i](http://example.test/i.png)",
    "a|b",
    "x/a|b",
    "`/``",
    "# &amp;",
    "1. a",
]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_a_summary(name):
    text = markdown([name, name, TextTable([name, "AP"], [[name, 0.5]], name)])
    page = html.fromstring(MarkdownIt().enable(["table", "strikethrough"]).render(text))
    cells = [one.text_content() for one in page.iter("h3", "p", "th", "td")]
    assert cells == [name, name, name, name, "AP", name, "0.500"]
    assert not list(page.iter("a", "img", "b", "em", "s", "li"))


def test_space_around_what_is_typed_is_dropped():
    fields = {one.name: one for one in COMMANDS["crossval"].parameters}
    typed = {
        "out": " run 5\n",
        "fit_on": ["a\r\n", " "],
        "classes": "\n",
        "group_by": "^.* \n",
        "settings": [],
    }
    meant = {"out": "run 5", "fit_on": ["a"], "classes": None, "group_by": "^.* ", "settings": None}
    assert {name: entered(fields[name], value) for name, value in typed.items()} == meant
    with pytest.raises(InputError, match="`out` is empty"):
        entered(fields["out"], "\n")
