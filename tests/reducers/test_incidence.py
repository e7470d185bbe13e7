import polars as pl
from laws import create_merge_laws_test

from foldstat.reducers.incidence import IncidenceMatrix
from foldstat.reducers.top_rows import TopRows


def list_pairs(matrix: IncidenceMatrix):
    pairs = matrix.groups[matrix.group_indexes].hstack(matrix.items[matrix.item_indexes])
    if matrix.values is not None:
        pairs = pairs.hstack(pl.DataFrame(matrix.values, ["sum", "n"], orient="row"))
    assert (matrix.cells[1:] > matrix.cells[:-1]).all()
    return [len(matrix.groups), len(matrix.items), pairs.sort(pl.all()).rows()]


test_incidence_merge_laws = create_merge_laws_test(
    lambda block: IncidenceMatrix.from_block(block, ["key", "weight"], ["level"]), list_pairs
)
test_incidence_merge_laws_with_values = create_merge_laws_test(
    lambda block: IncidenceMatrix.from_block(block, ["key"], ["level"], "x"), list_pairs
)
test_top_rows_merge_laws = create_merge_laws_test(
    lambda block: TopRows.from_block(block, "key", "weight", 2), lambda state: state.rows.rows()
)
