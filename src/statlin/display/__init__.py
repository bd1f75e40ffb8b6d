"""Shows models, beliefs, filters and results in a terminal and in Jupyter.

Each thing is first described as a `Card`, which the two functions here then lay out. The
cards import most of the library, so they load on first use.
"""

import textwrap
from html import escape

from statlin.display.alignment import aligned
from statlin.support.printable import visible

# MathJax would otherwise typeset whatever a user's name has between two dollar signs.
NO_MATH = "tex2jax_ignore mathjax_ignore"
WIDTH = 86  # of a paragraph in a terminal
LEFT = ' style="text-align:left"'


def text(thing: object) -> str:
    from statlin.display.cards import card_of

    card = card_of(thing)
    blocks = [
        *(_wrapped(paragraph) for paragraph in card.paragraphs),
        [visible(equation.text) for equation in card.equations],
        aligned(card.facts, on_left=(0, 1)),
        aligned(card.table, on_left=(0,)),
    ]
    body = "\n\n".join("\n".join(f"  {line}" for line in block) for block in blocks if block)
    return f"{visible(card.title)}\n{body}".rstrip()


def html(thing: object) -> str:
    from statlin.display.cards import card_of

    card = card_of(thing)
    parts = [f'<p class="{NO_MATH}"><strong>{_escaped(card.title)}</strong></p>']
    parts += [f'<p class="{NO_MATH}">{_escaped(words)}</p>' for words in card.paragraphs]
    if card.equations:
        lines = r" \\ ".join(equation.latex for equation in card.equations)
        parts.append(f"<div>$$\\begin{{aligned}}{escape(lines)}\\end{{aligned}}$$</div>")
    facts = [_row(row, "td", LEFT) for row in card.facts]
    table = [_row(row, "td" if k else "th", "") for k, row in enumerate(card.table)]
    parts += [
        f'<table class="{NO_MATH}">{"".join(rows)}</table>' for rows in (facts, table) if rows
    ]
    return f"<div>{''.join(parts)}</div>"


def _wrapped(paragraph: str) -> list[str]:
    """Names and numbers stay whole."""
    return textwrap.wrap(visible(paragraph), WIDTH, break_long_words=False, break_on_hyphens=False)


def _row(cells: tuple[str, ...], tag: str, style: str) -> str:
    name, *rest = map(_escaped, cells)
    return f"<tr><th{LEFT}>{name}</th>{''.join(f'<{tag}{style}>{c}</{tag}>' for c in rest)}</tr>"


def _escaped(words: str) -> str:
    """A sign alone in its element cannot pair with another, even where NO_MATH is not honoured."""
    safe = escape(visible(words))
    return safe.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
