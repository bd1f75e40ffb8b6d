"""What the commands share: argument types and figure files."""

import argparse
import io
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any


def at_least(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isascii() and text.isdigit() and int(text) >= least):
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} up, got {text!r}"
            )
        return int(text)

    return convert


def check_figure_path(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any long work, a figure that could not be saved."""
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"cannot save a figure as {path}; end its name in .png, .svg or .pdf")
    if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(
            f"cannot write {path}: it must be a file in a folder that is there and writable"
        )
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"cannot write the figure over the input {path}")


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    """Write the whole file or none of it."""
    content, draft = io.BytesIO(), path.with_name(f".{uuid.uuid4().hex}.part")
    figure.savefig(content, format=path.suffix[1:].lower())
    try:
        draft.write_bytes(content.getvalue())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
