"""The `statlin` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import statlin
from statlin.cli import demo, identify


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="statlin", description=statlin.__doc__)
    parser.add_argument("--version", action="version", version=f"statlin {statlin.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (demo, identify):
        command.register(commands)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"statlin: error: {where}{error.strerror or error}", file=sys.stderr)
        return 1
    except ValueError as error:
        print(f"statlin: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"statlin: warning: {message}", file=sys.stderr)
