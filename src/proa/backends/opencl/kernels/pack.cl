// Copies matrices into whole vectors, with zeros past the last column and where an offset is
// negative. The pitches place the target's matrices, its rows, and its panels of PANEL columns.
__kernel void pack(__global const X_stored* restrict source, __global X_stored* restrict target,
                   Offsets tables, INDEX batches, INDEX rows, INDEX columns, INDEX batch_pitch,
                   INDEX row_pitch, INDEX panel_pitch, int along_rows) {
  const Layout from = next_layout(&tables, batches, rows, columns);
  const INDEX vectors = (columns + PANEL - 1) / PANEL * (PANEL / WIDTH), item = get_global_id(0);
  const INDEX inner = along_rows ? rows : vectors, outer = along_rows ? vectors : rows;
  const INDEX line = item / inner, batch = line / outer;
  if (batch >= batches) return;
  const INDEX row = along_rows ? item % inner : line % outer;
  const INDEX column = (along_rows ? line % outer : item % inner) * WIDTH;

  Lanes values;
  values.vector = 0;
  if (from.rows[row] >= 0) {
    source += from.batches[batch] + from.rows[row];
    if (is_vector(from.columns, column, columns) && from.columns[column] >= 0) {
      values.vector = X_load(source, from.columns[column]);
    } else {
      EACH_LANE {
        const INDEX offset = column + j < columns ? from.columns[column + j] : -1;
        if (offset >= 0) values.lanes[j] = ONE_load(source, offset);
      }
    }
  }
  target += batch * batch_pitch + row * row_pitch + column / PANEL * panel_pitch;
  X_store(target, column % PANEL, values.vector);
}
