"""What printing needs before `statlin.display` is loaded: safe text, and the hooks that load it."""


def visible(words: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in words)


class Printable:
    """`repr` stays one line. `display.cards` must know the class."""

    def __str__(self) -> str:
        from statlin import display

        return display.text(self)

    def _repr_html_(self) -> str:
        from statlin import display

        return display.html(self)
