"""One declaration gives the function, the command line and the flow; and what was released is still there."""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ctxdask
from ctxdask.cli.main import main
from ctxdask.commands import COMMANDS, Job

from support.runs import cli

TESTS = Path(__file__).parents[1]
RELEASED = (TESTS / "frozen/names-v1.txt").read_text().splitlines()[1:]


@pytest.fixture
def census(tmp_path):
    """The command of the recipe in docs/architecture.md, and two labelled images."""
    page = (TESTS.parent / "docs/architecture.md").read_text()
    exec(re.search(r"## Add a command.*?```py\n(.*?)```", page, re.S)[1], names := {})
    (tmp_path / "labels").mkdir()
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "labels/a.txt").write_text("0 .5 .5 .2 .2\n1 .2 .2 .1 .1\n")
    (tmp_path / "labels/b.txt").write_text("1 .5 .5 .2 .2\n")
    yield names["census"]
    del COMMANDS["census"]


def test_the_recipe_gives_a_function_and_a_command_line(census, tmp_path):
    assert census(tmp_path, shard_size=1) == {"dog": 2, "cat": 1}
    assert cli("census", tmp_path, "--top", 1).endswith("dog: 2\n")
    assert "The most classes to list." in cli("census", "--help")
    assert "not in the range" in cli("census", tmp_path, "--top", 0, code=2)
    with pytest.raises(TypeError, match="shard"):
        census(tmp_path, shard=1)


def test_forms_have_the_help_and_the_choices(census):
    from ctxdask.flows.commands import FLOWS, flow_of

    form = flow_of(COMMANDS["census"]).parameters
    assert form.required == ["dataset"]
    assert form.properties["top"]["description"] == "The most classes to list."
    assert FLOWS["crossval"].parameters.properties["solver"]["enum"] == ["exact", "lp"]
    assert "learned" in FLOWS["crossval"].parameters.properties["settings"]["anyOf"][0]["items"]["enum"]
    assert "yolo" in FLOWS["ingest"].parameters.properties["format"]["anyOf"][0]["enum"]
    assert all(one["description"] for flow in FLOWS.values() for one in flow.parameters.properties.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_is_shown_and_described(name):
    function = getattr(ctxdask, name)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert re.search(rf"^ +{parameter.name}: \w", function.__doc__, re.M)


@pytest.mark.parametrize(
    "twice", [["--classes", "a", "--classes=b"], ["--beta", "1", "--skip-bad", "--beta", "2"]]
)
def test_an_option_given_twice_is_wrong_usage(twice):
    assert f"'{twice[0]}' may be given only once" in cli("train", "data", "--model", "m", *twice, code=2)


def test_lists_reach_the_function(monkeypatch):
    calls = []
    spy = COMMANDS["crossval"]._replace(function=lambda **given: calls.append(given), show=None)
    monkeypatch.setitem(COMMANDS, "crossval", spy)
    cli("crossval", "data", "--out", "o", "--fit-on", "a", "--fit-on", "b", "--settings", "O, co")
    assert (calls[0]["fit_on"], calls[0]["settings"]) == (("a", "b"), ["O", "co"])
    job = Job(spy.parameters, calls[0])
    assert job.inputs == ["data", "a", "b"]
    assert (job.output[0], job.output[1].entries) == ("o", ("store.zarr", "metrics.json", "report.html"))


def test_help_imports_no_library_and_packages_stay_callable():
    code = """
import sys, ctxdask
assert "ctxdask.commands" not in sys.modules
from ctxdask.cli.main import main
for name in ctxdask.COMMAND_NAMES:
    main([name, "--help"], standalone_mode=False)
assert not {"numpy", "msgspec", "rich", "prefect"} & sys.modules.keys()
import ctxdask.maps, ctxdask.audit
assert callable(ctxdask.maps) and callable(ctxdask.audit)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_released_names_and_options_exist():
    for line in RELEASED:
        if " " not in line:
            pkgutil.resolve_name(line)
            continue
        _, name, *options = line.split()
        params = main.get_command(None, name).params
        assert set(options) <= {flag for one in params for flag in one.opts + one.secondary_opts}
