"""The entry point: logging, the list of commands, and exit statuses."""

import logging
import sys
from collections.abc import Callable

import typer

from sessionrank.cli import commands, study_commands
from sessionrank.cli.options import Plugins
from sessionrank.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_COMMANDS: list[Callable[..., None]] = [
    *(commands.submit, commands.train, commands.predict, commands.ensemble, commands.features),
    *(study_commands.ablate, study_commands.tune, study_commands.compare),
    *(commands.evaluate, commands.score, commands.check, commands.demo),
]
for _command in _COMMANDS:
    app.command()(_command)


@app.callback()
def _accept_global_options(plugins: Plugins = None) -> None:
    """Session-based recommendation: rank the next purchase or click from a session's events."""


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("sessionrank")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="sessionrank")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"Error: out of memory. {error}".strip(), file=sys.stderr)
        sys.exit(2)
