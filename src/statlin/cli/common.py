"""What the commands share: argument types and output files."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from statlin import atomic


def at_least(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isascii() and text.isdigit() and int(text) >= least):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} up, got {text!r}"
            )
        return int(text)

    return convert


def printable(text: str) -> str:
    """Text from a file, with nothing in it that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def check_outputs(
    inputs: Sequence[Path], *, figure: Path | None, other: Path | None = None
) -> None:
    """Refuse, before any long work, files that could not be saved or would replace an input."""
    if figure:
        from matplotlib.backend_bases import FigureCanvasBase

        if figure.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(
                f"cannot save a figure as {figure}; end its name in .png, .svg or .pdf"
            )
    if figure and other and figure.resolve() == other.resolve():
        raise ValueError(f"cannot write two outputs to {figure}")
    for path in filter(None, (figure, other)):
        folder, is_there = path.resolve().parent, path.exists()
        if is_there and any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"cannot write over the input {path}")
        if not (folder.is_dir() and os.access(folder, os.W_OK)) or (
            is_there and not path.is_file()
        ):
            raise ValueError(
                f"cannot write {path}: it must be a file in a folder that is there and writable"
            )


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    """Write the whole file or none of it."""
    with atomic.writing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
