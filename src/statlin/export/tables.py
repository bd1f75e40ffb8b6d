"""A table as a C function, by running `kernels.maps.tables` on numbers that write themselves."""

from collections import Counter
from collections.abc import Callable

from statlin.export.source import Source, block
from statlin.kernels.maps.tables import Grid, interpolate
from statlin.support.checks import Array


def lookup(source: Source, grid: Grid, orders: tuple[int, ...]) -> str:
    """The name of the function for this derivative of a table."""
    table = source.name_for("table", grid.digest)
    name = table + ("_d" + "_".join(map(str, orders)) if any(orders) else "_at")
    on = _InC(source, table, grid)
    axes = ["x", "y"][: len(orders)]
    result = on.number(interpolate(grid, orders, [on.node("real", axis) for axis in axes], on))
    lines = _statements(result)
    unread = [f"(void){axis};" for axis in axes if on.node("real", axis) not in _uses(result)]
    head = f"static real {name}({', '.join(f'real {axis}' for axis in axes)})"
    comment = f"A derivative of {table}." if any(orders) else f"A {grid.method} table."
    return source.add("model", name, block(head, unread + lines, comment))


def _operator(sign: str, is_reflected: bool = False) -> Callable[..., "_Node"]:
    def apply(node: "_Node", other: "_Node | float") -> "_Node":
        is_neutral = other == (0 if sign in "+-" else 1) and sign not in "<>"
        if is_neutral and (sign in "+*" or not is_reflected):
            return node
        operands = [node, node.on.number(other, node.kind)]
        if is_reflected:
            operands.reverse()
        kind = "int" if sign in "<>" else node.kind
        return node.on.node(kind, f"({{}} {sign} {{}})", *operands)

    return apply


class _Node:
    """A C expression of this kind: the pattern, filled with its operands."""

    def __init__(self, on: "_InC", kind: str, pattern: str, operands: tuple["_Node", ...]) -> None:
        self.on = on
        self.kind = kind
        self.pattern = pattern
        self.operands = operands

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__ = _operator("-")
    __rsub__ = _operator("-", is_reflected=True)
    __truediv__ = _operator("/")
    __rtruediv__ = _operator("/", is_reflected=True)
    __lt__ = _operator("<")
    __gt__ = _operator(">")

    def __neg__(self) -> "_Node":
        return 0.0 - self

    def __abs__(self) -> "_Node":
        return self.on.node("real", "fabs({})", self)


class _InC:
    """The `Arithmetic` of nodes. Equal ones are one object."""

    def __init__(self, source: Source, table: str, grid: Grid) -> None:
        self.source = source
        self.table = table
        self.grid = grid
        self.nodes: dict[object, _Node] = {}

    def node(self, kind: str, pattern: str, *operands: _Node) -> _Node:
        return self.nodes.setdefault(
            (kind, pattern, operands), _Node(self, kind, pattern, operands)
        )

    def number(self, value: _Node | float, kind: str = "real") -> _Node:
        if isinstance(value, _Node):
            return value
        return self.node(kind, str(int(value)) if kind == "int" else self.source.number(value))

    def _array(self, array: Array) -> str:
        grid = self.grid
        known = {"origins": grid.origins, "polynomials": grid.polynomials, "widths": grid.widths}
        known |= {f"knots{axis}": knots for axis, knots in enumerate(grid.knots)}
        label = next(label for label, each in known.items() if each is array)
        return self.source.reals(f"{self.table}_{label}", array)

    def count(self, knots: Array, x: _Node) -> _Node:
        return self.node("int", f"count_knots({self._array(knots)}, {len(knots)}, {{}})", x)

    def take(self, array: Array, index: _Node) -> _Node:
        return self.node("real", f"{self._array(array)}[{{}}]", index)

    def where(self, condition: _Node, yes: _Node | float, no: _Node | float) -> _Node:
        kind = next((each.kind for each in (yes, no) if isinstance(each, _Node)), "real")
        choices = self.number(yes, kind), self.number(no, kind)
        return self.node(kind, "({} ? {} : {})", condition, *choices)


def _uses(result: _Node) -> Counter[_Node]:
    counts = Counter([result])
    waiting = [result]
    while waiting:
        for operand in waiting.pop().operands:
            counts[operand] += 1
            if counts[operand] == 1:
                waiting.append(operand)
    return counts


def _statements(result: _Node) -> list[str]:
    """What is used more than once gets a variable."""
    uses = _uses(result)
    lines: list[str] = []
    variables: dict[_Node, str] = {}

    def written(node: _Node) -> str:
        if node in variables:
            return variables[node]
        text = node.pattern.format(*map(written, node.operands))
        if uses[node] == 1 or not node.operands:
            return text
        variables[node] = f"s{len(variables)}"
        lines.append(f"const {node.kind} {variables[node]} = {text};")
        return variables[node]

    last = f"return {written(result)};"
    return [*lines, last]
