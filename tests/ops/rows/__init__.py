"""The table: a row for each rule, in a file for each family."""

from tests.ops.rows import elementwise, layers, movement, reductions

ROWS = {
    row.op: row for family in (elementwise, layers, movement, reductions) for row in family.ROWS
}
