"""The hooks by which `print` and Jupyter reach `statlin.display`, which loads on first use."""


class Printable:
    """`repr` stays one line. `display.cards` must know the class."""

    def __str__(self) -> str:
        from statlin import display

        return display.text(self)

    def _repr_html_(self) -> str:
        from statlin import display

        return display.html(self)
