// Rewrites x as the product kernels want it: f32, in the order of the lowered columns, padded with
// zeros, as [⌈m / tile_tokens⌉][columns][tile_tokens].
//
// `sources` holds the column of x for each lowered one, or -1; without it they are the same.
// Work-items run along the columns in dimension 0 and along the tiles in dimension 1.
kernel void stage(global const uchar* restrict x, ulong x_offset, int input, ulong m, ulong k,
                  global const uchar* restrict sources, ulong sources_offset, int has_sources,
                  global uchar* restrict staged, ulong staged_offset, ulong columns,
                  uint tile_tokens) {
  global float* target = (global float*)(staged + staged_offset);
  for (ulong tile = get_global_id(1); tile * tile_tokens < m; tile += get_global_size(1)) {
    for (ulong column = get_global_id(0); column < columns; column += get_global_size(0)) {
      const long source =
          has_sources ? ((global const int*)(sources + sources_offset))[column] : (long)column;
      for (uint t = 0; t < tile_tokens; ++t) {
        const ulong token = tile * tile_tokens + t;
        const bool exists = token < m && source >= 0 && source < (long)k;
        target[(tile * columns + column) * tile_tokens + t] =
            exists ? load_real(x + x_offset, input, token * k + source) : 0.0f;
      }
    }
  }
}
