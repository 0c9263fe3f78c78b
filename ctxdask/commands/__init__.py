"""A file a command. One `@command` gives the Python function, the command line and the Prefect flow.

Every `--help` imports all these files, so a command imports its stages in its body.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib import import_module
from types import UnionType
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

from ctxdask import COMMAND_NAMES
from ctxdask.errors import InputError
from ctxdask.options import Input, Location, Option, Output, ReadOptions, RunOptions

if TYPE_CHECKING:
    from ctxdask.ownership.target import Target
    from ctxdask.runtime.claims import Claim
    from ctxdask.stages.ingest import Reader

Signature = ParamSpec("Signature")
Returned = TypeVar("Returned")
Arguments = dict[str, Any]


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    title: str | None = None


Lines = Iterator[str | TextTable]


def cell_text(value: object) -> str:
    """Floats get three decimals, and None a dash."""
    if isinstance(value, str) and not value.isprintable():
        return repr(value)  # A name must not be able to steer the terminal.
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


class Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any
    option: Option

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def _types(self) -> tuple[Any, ...]:
        return get_args(self.hint) if isinstance(self.hint, UnionType) else (self.hint,)

    @property
    def scalar(self) -> type:
        """The type of one value, as the command line and the form take it."""
        return next((one for one in (str, bool, int, float) if one in self._types), str)

    @property
    def is_list(self) -> bool:
        return any(get_origin(one) is Sequence for one in self._types)

    @property
    def takes_one_path(self) -> bool:
        return isinstance(self.option, Input) and str in self._types

    def checked(self, value: Any) -> Any:
        """Where one path will do, a list of one is that path, and an empty list is None."""
        if not (self.takes_one_path and isinstance(value, list | tuple)):
            return value
        if len(value) > 1 and not self.is_list:
            raise InputError(f"`{self.name}` takes one location here, and was given {len(value)}")
        return tuple(value) if len(value) > 1 else next(iter(value), None)


class Command(NamedTuple):
    name: str
    function: Callable[..., Any]
    help: str
    parameters: Sequence[Parameter]
    show: Callable[[Any, Arguments], Lines] | None
    prepare: Callable[[Arguments], tuple[str, Arguments]] | None
    json: bool
    flow: bool


COMMANDS: dict[str, Command] = {}


class Job(NamedTuple):
    """One call of a command, with every default filled in."""

    parameters: Sequence[Parameter]
    arguments: Arguments

    @property
    def inputs(self) -> list[Location]:
        """Every file and folder that it reads."""
        given = (self.arguments[one.name] for one in self.parameters if isinstance(one.option, Input))
        values = (one for value in given for one in (value if isinstance(value, list | tuple) else [value]))
        return [one for one in values if isinstance(one, Location)]

    @property
    def output(self) -> tuple[Location, Output] | None:
        """Where it writes, and what."""
        declared = ((self.arguments[one.name], one.option) for one in self.parameters)
        return next(
            ((at, what) for at, what in declared if at is not None and isinstance(what, Output)), None
        )

    def target(self, folder: bool | None = None) -> "Target | None":
        """`folder` says which it is, for an output that may be a file or a folder."""
        from ctxdask.ownership.target import Target

        if self.output is None:
            return None
        location, output = self.output
        return Target(location, output if folder is None else replace(output, folder=folder), self.inputs)

    def claim(self) -> AbstractContextManager["Claim"]:
        """Hold the output, for a command that has no tasks. Write it at the claim's `draft`."""
        from ctxdask.runtime.claims import claim

        return claim(self.target())

    @contextmanager
    def open(self, folder: bool | None = None) -> Iterator["Reader"]:
        """Start a run that holds the output. The reader's `run` hands out tasks, and has the `draft`."""
        from ctxdask.runtime.run import open_run
        from ctxdask.stages.ingest import Reader

        given = self.arguments
        with open_run(self.target(folder), workers=given["workers"], scheduler=given["scheduler"]) as run:
            yield Reader(run, given.get("skip_bad", False), given["shard_size"])


def command(
    show: Callable[[Any, Arguments], Lines] | None = None,
    *,
    prepare: Callable[[Arguments], tuple[str, Arguments]] | None = None,
    json: bool = False,
    flow: bool = False,
) -> Callable[[Callable[Concatenate[Job, Signature], Returned]], Callable[Signature, Returned]]:
    """Declare a command: a function of a `Job`, and of parameters that are `Annotated` with an `Option`.

    Args:
        show: Gives the lines that the command line prints, from the result and the arguments.
        prepare: Gives the name of the command and the arguments that the command line really calls.
        json: Adds `--json`, which prints the result as JSON instead.
        flow: Adds a Prefect flow, which the command line runs when a server is configured.
    """

    def declare(body: Callable[Concatenate[Job, Signature], Returned]) -> Callable[Signature, Returned]:
        declared = inspect.signature(body)
        public, parameters = [], []
        for one in _expanded(list(declared.parameters.values())[1:]):
            hint, option = get_args(one.annotation)
            if isinstance(option, Output) and not option.kind:
                option = replace(option, kind=body.__name__)
            public.append(one.replace(annotation=getattr(hint, "__forward_arg__", hint)))
            parameters.append(Parameter(one.name, hint, one.default, option))
        signature = declared.replace(parameters=public)

        @functools.wraps(body)
        def function(*args: Any, **kwargs: Any) -> Returned:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            bound.arguments.update({one.name: one.checked(bound.arguments[one.name]) for one in parameters})
            return body(Job(parameters, bound.arguments), *bound.args, **bound.kwargs)

        help, heading, returns = inspect.cleandoc(body.__doc__ or "").partition("\n\nReturns:")
        described = "".join(f"\n    {one.name}: {one.option.help}" for one in parameters)
        function.__doc__ = f"{help}\n\nArgs:{described}{heading}{returns}".replace("\b\n", "")
        function.__signature__ = signature  # type: ignore[attr-defined]
        name = body.__name__
        COMMANDS[name] = Command(name, function, help, parameters, show, prepare, json, flow)
        return function

    return declare


def _expanded(parameters: Sequence[inspect.Parameter]) -> Iterator[inspect.Parameter]:
    """With each key of `**options: Unpack[Group]` as a parameter of its own, the most general ones last."""
    for one in parameters:
        if one.kind is not one.VAR_KEYWORD:
            yield one
            continue
        keys = get_args(one.annotation)[0].__annotations__
        for name in sorted(
            keys, key=lambda key: (key in RunOptions.__annotations__, key in ReadOptions.__annotations__)
        ):
            default = get_args(keys[name])[1].default
            yield inspect.Parameter(name, one.KEYWORD_ONLY, default=default, annotation=keys[name])


def wrote(name: str) -> Callable[[Any, Arguments], Lines]:
    """A `show` that only names the output."""
    return lambda _, arguments: iter([f"Wrote {arguments[name]}"])


def optimality(tally: dict[str, Any]) -> str:
    return f"Proved optimal: {tally['proved_optimal']:.2%} of scenes; worst gap {tally['worst_gap']:.3g}."


for _name in COMMAND_NAMES:
    import_module(f"{__name__}.{_name}")
