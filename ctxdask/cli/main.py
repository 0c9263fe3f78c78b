"""The `ctxdask` command line, generated from the commands' declarations."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click

from ctxdask.commands import COMMANDS, Command, Job, Parameter, TextTable
from ctxdask.errors import CtxdaskError


class _Subcommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would keep the last value of a repeated option, and drop the others without a word."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for one in self.params:
            if not one.multiple and given.count(one) > 1 and not ctx.resilient_parsing:
                raise click.UsageError(f"Option '{one.opts[0]}' may be given only once.", ctx)
        return super().parse_args(ctx, args)


def _parameter(one: Parameter) -> click.Parameter:
    option = one.option
    settings: dict[str, Any] = {"metavar": option.metavar, "type": one.scalar, "required": one.required}
    if option.choices:
        settings["type"] = click.Choice(option.choices)
    elif option.least is not None:
        floats = one.scalar is float
        settings["type"] = (click.FloatRange if floats else click.IntRange)(option.least, option.most, floats)
    if not one.required:
        settings["default"] = one.default
    if option.given_as == "argument":
        return click.Argument([one.name], **settings)
    flag = option.flag or one.name.replace("_", "-")
    return click.Option(
        [f"--{flag}/--no-{flag}" if one.default is True else f"--{flag}", one.name],
        help=option.help,
        is_flag=one.scalar is bool or None,
        multiple=one.is_list and option.given_as != "commas",
        show_default=not one.required and one.default is not None and one.default != (),
        **settings,
    )


def _run(command: Command, /, as_json: bool = False, **arguments: Any) -> None:
    import json

    from ctxdask.cli.server import call
    from ctxdask.cli.terminal import print_table
    from ctxdask.files import is_stream

    for one in command.parameters:
        if one.is_list and not arguments.get(one.name):
            arguments[one.name] = one.default
        elif one.option.given_as == "commas":
            arguments[one.name] = [word.strip() for word in arguments[one.name].split(",")]
    result = call(*command.prepare(arguments)) if command.prepare else call(command.name, arguments)
    if as_json:
        click.echo(json.dumps(result, indent=2))
    elif command.show is not None:
        output = Job(command.parameters, arguments).output
        piped = output is not None and is_stream(output[0])
        # The stream may be standard output, which must then hold the result alone.
        with redirect_stdout(sys.stderr if piped else sys.stdout):
            for line in command.show(result, arguments):
                print_table(*line) if isinstance(line, TextTable) else click.echo(line)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the commands without building their options."""
        width = formatter.width - 6 - max(map(len, COMMANDS))
        summaries = (
            click.Command(None, help=one.help).get_short_help_str(width) for one in COMMANDS.values()
        )
        with formatter.section("Commands"):
            formatter.write_dl(list(zip(COMMANDS, summaries, strict=True)))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (command := COMMANDS.get(cmd_name)) is None:
            return None
        params = [_parameter(one) for one in command.parameters if one.option.given_as != "python"]
        if command.json:
            params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
        return _Subcommand(cmd_name, callback=partial(_guarded, command), params=params, help=command.help)


def _guarded(command: Command, /, **arguments: Any) -> None:
    """Errors that users can act on are printed without a traceback."""
    from ctxdask.cli.terminal import on_terminal

    try:
        with on_terminal():
            _run(command, **arguments)
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise click.exceptions.Exit(130) from None
    except Exception as error:
        # S3's client reports missing credentials and dead endpoints with errors of its own.
        if isinstance(error, CtxdaskError | OSError) or type(error).__module__ == "botocore.exceptions":
            raise click.ClickException(str(error)) from error
        raise


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ctxdask")
def main() -> None:
    """Learn how objects sit together; correct detectors, guide search and find wrong labels.

    \b
    DATASET  annotations (LabelMe, COCO, VOC, YOLO), a store, or a folder of photographs
    DETS     a detector's output (COCO results, VOC result files, YOLO with confidences)

    Any of them, and any output, may be a local path or an fsspec URL. Start with `ctxdask demo`.
    """
