"""Tables for a terminal."""

from collections.abc import Container, Sequence

from statlin.support.printable import visible


def aligned(rows: Sequence[Sequence[str]], on_left: Container[int]) -> list[str]:
    """The rows as lines. Columns stand on the right, but for those numbered in `on_left`."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [
            cell.ljust(widths[k]) if k in on_left else cell.rjust(widths[k])
            for k, cell in enumerate(row)
        ]
        lines.append("  ".join(padded).rstrip())
    return lines
