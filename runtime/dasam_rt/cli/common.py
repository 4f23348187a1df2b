"""What the commands of both programs share: the terminal, and how they end."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from dasam_rt.errors import DasamError, UsageError

if TYPE_CHECKING:
    from rich.progress import Progress


def say(text: str, error: bool = False) -> None:
    """Prints `text` as it is, but for characters that would steer a terminal."""
    shown = "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
    print(shown, file=sys.stderr if error else sys.stdout, flush=True)


def progress_bar(unit: str, hidden: bool = False) -> "Progress":
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True, markup=False, soft_wrap=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        unit,
        TimeRemainingColumn(),
        "left",
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        speed_estimate_period=120,
        disable=hidden or not console.is_terminal,
    )


@contextmanager
def showing_progress(title: str, total: int, unit: str) -> Iterator[Callable[[float], object]]:
    """Gives a function to tell how many are done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    with progress_bar(unit) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def new_app(summary: str) -> typer.Typer:
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )

    def show_version(asked: bool) -> None:
        if asked:
            from importlib.metadata import version

            say(f"dasam {version('dasam')}")
            raise typer.Exit

    @app.callback()
    def options(
        version: bool = typer.Option(
            False, "--version", callback=show_version, help="Show the version."
        ),
    ) -> None:
        pass

    return app


def run_app(app: typer.Typer) -> None:
    """Exits with 0 if all was done, 1 if something failed, and 2 for wrong usage."""
    import logging

    handler = logging.Handler()
    handler.emit = lambda record: say(record.getMessage(), error=True)  # type: ignore[method-assign]
    logging.getLogger("dasam").handlers = [handler]
    logging.getLogger("dasam").setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (DasamError, OSError) as error:
        say(f"Error: {error}", error=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        say("Error: there is too little memory. Free some, or lower DASAM_THREADS.", error=True)
        sys.exit(1)
