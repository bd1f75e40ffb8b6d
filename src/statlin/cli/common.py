"""What the commands share: argument types and output files."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from statlin.support import destinations
from statlin.support.printable import visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_CSV = (".xlsx", ".xls", ".parquet", ".mat", ".tsv", ".gz", ".png", ".json")


class Commands(Protocol):
    """What `add_subparsers` returns, for which argparse has no public name."""

    def add_parser(self, name: str, **settings: Any) -> argparse.ArgumentParser: ...


def add_command(
    commands: Commands, name: str, summary: str, examples: str
) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary.capitalize() + ".",
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def at_least(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isascii() and text.isdigit() and int(text) >= least):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} up, got {text!r}"
            )
        return int(text)

    return convert


def check_outputs(
    inputs: Sequence[Path],
    *,
    figure: Path | None = None,
    table: Path | None = None,
    plant: Path | None = None,
) -> None:
    """Refuse, before any long work, outputs that could not be saved or would spoil an input."""
    outputs = [path for path in (figure, table, plant) if path]
    for path in outputs:
        try:
            destinations.check(path)
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from error
    if figure:
        _figure_format(figure)
    for path in filter(None, (figure, plant)):
        if destinations.is_terminal(path):
            raise ValueError(f"cannot write {path}: it is a terminal; redirect it, or name a file")
    for k, path in enumerate(outputs):
        if any(_clash(path, earlier) for earlier in outputs[:k]):
            raise ValueError(f"cannot write two outputs to {path}")
        for source in inputs:
            if source.is_file() and _clash(path, source.absolute()):
                raise ValueError(f"cannot write over the input {source}")
    if table and table.suffix.lower() in NOT_CSV:
        raise ValueError(f"--out writes CSV, so it cannot be named {table}")


def _clash(one: Path, other: Path) -> bool:
    """Whether both lead to one place, other than the device that keeps nothing."""
    first = destinations.status(one)
    second = destinations.status(other)
    if first is None and second is None:  # neither exists yet
        return one.resolve() == other.resolve()
    if first is None or second is None:
        return False
    return os.path.samestat(first, second) and not _is_null(first)


def _is_null(status: os.stat_result) -> bool:
    null = os.stat(os.devnull)
    # Windows gives every pipe and device the same number, so the mode must match too.
    return os.path.samestat(status, null) and status.st_mode == null.st_mode


def is_standard_output(path: Path) -> bool:
    try:
        return path == destinations.STANDARD_OUTPUT or _clash(path, destinations.STANDARD_OUTPUT)
    except OSError:  # standard output is closed
        return False


def report(text: str, *outputs: Path | None) -> None:
    """Print it, on standard error if one of the outputs has taken standard output."""
    is_taken = any(is_standard_output(path) for path in outputs if path)
    print(text, file=sys.stderr if is_taken else sys.stdout, flush=True)


def saved(**outputs: Path | None) -> list[str]:
    """A line for each output that was asked for."""
    return [
        f"Wrote the {what} to standard output"
        if path == destinations.STANDARD_OUTPUT
        else f"Saved the {what} as {path}"
        for what, path in outputs.items()
        if path
    ]


def as_text(lines: Sequence[str]) -> str:
    return "\n".join(map(visible, lines))


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    """Write the whole file or none of it."""
    with destinations.writing(path) as file:
        figure.savefig(file, format=_figure_format(path))


def _figure_format(path: Path) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    suffix = path.suffix[1:].lower()
    if suffix in FigureCanvasBase.get_supported_filetypes():
        return suffix
    if destinations.is_stream(path):
        return "png"
    raise ValueError(f"cannot save a figure as {path}; end its name in .png, .svg or .pdf")
