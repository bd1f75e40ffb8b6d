"""Tables that a model interpolates in. The kind named "Table" is a DataFrame, so these differ."""

from statlin.files.objects import Fields, Loaded, register
from statlin.kernels.maps.tables import Grid
from statlin.models.table import Table, as_grid
from statlin.support import checks
from statlin.support.facade import around, inside


def _write_grid(grid: Grid) -> Fields:
    return {"knots": grid.knots, "values": grid.values, "method": grid.method}


def _read_grid(knots: Loaded, values: Loaded, method: Loaded) -> Grid:
    return as_grid(knots, values, method)


def _read_table(grid: Loaded) -> Table:
    checks.check_type("grid", grid, Grid)
    return around(Table, grid)


register("Grid", Grid, _write_grid, _read_grid, is_part=True)
register("LookupTable", Table, lambda table: {"grid": inside(table)}, _read_table)
