// Writes the weights as a dense [rows, k] matrix, each lowered column to where it came from.
//
// Work-items run along the columns in dimension 0 and along the rows in dimension 1. LANES is 1.
kernel void dequantize(global const uchar* restrict weights, Geometry geometry, ulong k,
                       ulong sources_offset, int has_sources, global uchar* restrict target,
                       ulong target_offset, int output) {
  local float table[TABLE_SIZE];
  load_table(table);

  const ulong columns = geometry.chunks * CHUNK;
  for (ulong row = get_global_id(1); row < geometry.rows; row += get_global_size(1)) {
    const Rows rows = rows_at(weights, geometry, row, table);
    for (ulong column = get_global_id(0); column < columns; column += get_global_size(0)) {
      const long source =
          has_sources ? ((global const int*)(weights + sources_offset))[column] : (long)column;
      if (source < 0 || source >= (long)k) continue;
      const Group group = group_at(rows, column / CHUNK, column % CHUNK);
      store_real(target + target_offset, output, row * k + source,
                 weight_at(rows, group, column / CHUNK, column % CHUNK));
    }
  }
}
