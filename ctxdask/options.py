"""How a command describes its parameters, and the parameters that several commands share.

Every `--help` imports this, so it imports only the standard library.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

if TYPE_CHECKING:
    from ctxdask.detectors.protocol import Detector

Location = str | Path


@dataclass(eq=False, repr=False)
class Option:
    """Describes a parameter. A `bool` becomes a flag, and a `Sequence` an option that may be repeated.

    Args:
        help: For the command line, the docstring and the dashboard's form.
        metavar: What stands for the value in the command line's help.
        default: For a key of a shared group. Other parameters have theirs in the signature.
        flag: The option's name, if it is not the parameter's.
        choices: The values allowed.
        least: The lowest integer that the command line takes. A float must be above it.
        most: The highest.
        given_as: `commas` joins a list's values in one option. `python` is for Python callers alone.
    """

    help: str
    metavar: str | None = None
    _: KW_ONLY
    default: Any = None
    flag: str | None = None
    choices: Sequence[str] = ()
    least: int | None = None
    most: int | None = None
    given_as: Literal["option", "argument", "commas", "python"] = "option"


class Input(Option):
    """A file or folder that the command reads."""


@dataclass(eq=False, repr=False, kw_only=True)
class Output(Option):
    """The file or folder that the command writes.

    Args:
        kind: It replaces only an earlier output of the same kind. By default, the command's name.
        folder: Whether it is a folder. With None, it may be either.
        entries: The files and folders that the command writes in that folder, which it may share with
            others. With None, it needs the folder to itself.
        keep_parts: Whether intermediate results stay in the folder, for the next run to reuse.
    """

    kind: str = ""
    folder: bool | None = False
    entries: Sequence[str] | None = None
    keep_parts: bool = False


def out_folder(*entries: str, **more: Any) -> Output:
    return Output("The folder to write to.", "DIR", folder=True, entries=entries, **more)


MODEL = Output("The file to write, such as model.ctx.", "MODEL", kind="model")
DATASET = Input("Annotations in any supported format, a store, or photographs.", given_as="argument")
REGISTRY = Output(
    "The folder that keeps every model, and the current one.",
    "DIR",
    kind="registry",
    folder=True,
    keep_parts=True,
)

DatasetIn = Annotated[Location, DATASET]
DetectionsIn = Annotated[Location | None, Input("A detector's output, in any supported format.", "DETS")]
Several = Location | Sequence[Location] | None
FusedIn = Annotated[
    Several, Input("A detector's output, in any supported format. Repeat it to fuse several.", "DETS")
]
ContextFrom = Annotated[
    Location | None, Input("More annotations, or a model, to learn context from.", "DATASET|MODEL")
]
DetectionPairs = Annotated[bool, Option("Also store the pair features of detections: n squared an image.")]
Guided = Annotated[
    float | None,
    Option("Guided search: the model's window detectors score only this share of their windows.", "SHARE"),
]
StoreIn = Annotated[Location, Input("The Zarr store to read.", given_as="argument")]
StoreOut = Annotated[
    Location, Output("The Zarr store to write.", "STORE", kind="store", folder=True, keep_parts=True)
]
SolverName = Annotated[
    Literal["exact", "lp"],
    Option("For the published settings; lp rounds the thesis's linear program.", choices=("exact", "lp")),
]


# A command takes a whole group as `**options: Unpack[Group]`, and receives every key of it.


class RunOptions(TypedDict, total=False):
    """Where tasks run."""

    workers: Annotated[
        int | None,
        Option("Local worker processes.  [default: one a core, and none for a small job]", "N", least=1),
    ]
    scheduler: Annotated[str | None, Option("Run on this Dask cluster instead.", "ADDRESS")]
    shard_size: Annotated[
        int | None, Option("Most images a task. Results do not depend on it.", "N", least=1)
    ]


class ReadOptions(RunOptions, total=False):
    """How DATASET is read."""

    classes: Annotated[
        Location | None, Input("A class file.  [default: the dataset's own names]", "thesis|FILE")
    ]
    format: Annotated[str | None, Option("DATASET's format, where its content leaves a doubt.", "NAME")]
    split: Annotated[
        str | None,
        Option(
            "DATASET's splits to use: such as val, val,test or all.  [default: those with detections]",
            "NAME",
        ),
    ]
    skip_bad: Annotated[
        bool, Option("List files that cannot be used and go on, instead of failing.", default=False)
    ]


class GroupOptions(ReadOptions, total=False):
    """Which images a fit must keep together."""

    group_by: Annotated[
        str | None,
        Option(
            "Images in whose names this matches the same text stay in one fold, as near-copies do anyway.",
            "REGEX",
        ),
    ]


class DetectOptions(ReadOptions, total=False):
    """Which detectors run."""

    detectors: Annotated[
        "str | Detector | None",
        Option(
            "Fit and run these on the photographs. Also: published (the thesis's alone), pretrained:NAME.",
            "classic|pretrained",
        ),
    ]
    fit_on: Annotated[
        Sequence[Location],
        Input(
            "Fit the detectors on this; may be repeated.  [default: a quarter of DATASET, set aside]",
            "DATASET",
            default=(),
        ),
    ]


class FitOptions(DetectOptions, GroupOptions, total=False):
    """What a fit learns from."""

    detections: FusedIn
    context_from: ContextFrom
    beta: Annotated[
        float,
        Option("Tune for F-beta: recall counts this many times as much as precision.", default=2.0, least=0),
    ]


class TrainOptions(FitOptions, total=False):
    """What a model that is kept learns from."""

    detectors_from: Annotated[Location | None, Input("Run this model's detectors, as they are.", "MODEL")]
