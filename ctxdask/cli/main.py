"""The `ctxdask` command. Command modules import the library only when they run, so help is instant."""

from typing import Any

import click

from ctxdask.cli.audit import audit
from ctxdask.cli.crossval import crossval, demo
from ctxdask.cli.export import export
from ctxdask.cli.ingest import detect, info, ingest
from ctxdask.cli.maps import maps
from ctxdask.cli.query import query
from ctxdask.cli.relabel import evaluate, relabel
from ctxdask.cli.relations import relations
from ctxdask.cli.train import restore, retrain, serve, train
from ctxdask.errors import CtxdaskError

COMMANDS: list[click.Command] = [
    demo,
    crossval,
    train,
    relabel,
    evaluate,
    ingest,
    detect,
    maps,
    audit,
    relations,
    export,
    query,
    info,
    retrain,
    restore,
    serve,
]


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        from ctxdask.cli.terminal import on_terminal

        try:
            with on_terminal():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except Exception as error:
            # S3's client reports missing credentials and dead endpoints with errors of its own.
            if (
                not isinstance(error, CtxdaskError | OSError)
                and type(error).__module__ != "botocore.exceptions"
            ):
                raise
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Group,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="ctxdask")
def main() -> None:
    """Learn how objects sit together; correct detectors, guide search and find wrong labels.

    \b
    DATASET  annotations (LabelMe, COCO, VOC, YOLO), a store, or a folder of photographs
    DETS     a detector's output (COCO results, VOC result files, YOLO with confidences)

    Any of them, and any output, may be a local path or an fsspec URL. Start with `ctxdask demo`.
    """
