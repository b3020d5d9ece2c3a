"""What every command line shares."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, TypeVar

import typer

from shapefirst.errors import InputError
from shapefirst.versions import require

T = TypeVar("T")
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]


def new_app(summary: str, needs: Mapping[str, str] | None = None) -> typer.Typer:
    """A command group that asks for a subcommand even when it has only one, and `needs` those versions."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help=summary)(lambda: require(needs or {}))
    return app


def run(app: typer.Typer) -> None:
    """Run `app`, ending a user's mistake with a message and exit status 1."""
    try:
        app()
    except (InputError, OSError, FloatingPointError) as error:
        # What a loader's worker raised arrives behind that worker's traceback.
        sys.exit(
            "error: " + re.sub(r"(?s)^Caught \w+ in DataLoader.*\n[\w.]+Error: ", "", str(error)).strip()
        )


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    """Iterate over `items` under a progress bar on standard error, which only the first rank shows."""
    from rich.console import Console
    from rich.progress import track

    return track(
        items,
        description=description,
        console=Console(stderr=True),
        disable=os.environ.get("RANK", "0") != "0",
    )
