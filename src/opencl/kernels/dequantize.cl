// Writes rows of the weights as a dense [count, k] matrix, each lowered column to where it came
// from. The rows are the first `count`, or, unless `index_bytes` is zero, as in `Gathering`.
//
// Work-items run along the columns in dimension 0 and along the rows in dimension 1. LANES is 1.
kernel void dequantize(global const uchar* restrict weights, Geometry geometry,
                       global const uint* restrict points, ulong k, ulong sources_offset,
                       int has_sources, global const uchar* indices, ulong indices_offset,
                       int index_bytes, ulong first_row, int zeroes_others, ulong count,
                       global uchar* target, ulong target_offset, int output) {
  local float table[TABLE_SIZE];
  const Tables tables = load_tables(table, points);

  const ulong columns = geometry.chunks * CHUNK;
  for (ulong place = get_global_id(1); place < count; place += get_global_size(1)) {
    const ulong row = index_bytes == 0
                          ? place
                          : load_index(indices + indices_offset, index_bytes, place) - first_row;
    const bool exists = row < geometry.rows;
    if (!exists && !zeroes_others) continue;
    const Rows rows = rows_at(weights, geometry, exists ? row : 0, tables);
    for (ulong column = get_global_id(0); column < columns; column += get_global_size(0)) {
      const long source =
          has_sources ? ((global const int*)(weights + sources_offset))[column] : (long)column;
      if (source < 0 || source >= (long)k) continue;
      const Group group = group_at(rows, column / CHUNK, column % CHUNK);
      const float value = weight_at(rows, group, column / CHUNK, column % CHUNK);
      store_real(target + target_offset, output, place * k + source, exists ? value : 0.0f);
    }
  }
}
