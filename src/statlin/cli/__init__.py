"""The `statlin` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import statlin
from statlin.cli import common, demo, identify, simulate, smooth


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="statlin", description=statlin.__doc__)
    parser.add_argument("--version", action="version", version=f"statlin {statlin.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (demo, smooth, identify, simulate):
        command.register(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log's names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"statlin: error: {where}{error.strerror or error}", file=sys.stderr)
        return 1
    except (ValueError, ImportError) as error:
        print(f"statlin: error: {common.printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"statlin: warning: {common.printable(str(message))}", file=sys.stderr)
