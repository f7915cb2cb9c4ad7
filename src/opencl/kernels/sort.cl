// Cuts a stack's rows into the tiles of `routing.cl`. Each work-item takes one expert and needs no
// other's count: an expert's tiles start at (the rows of earlier experts) / `tile_rows`, plus one
// for each earlier expert, which leaves room for every ragged last tile.
kernel void sort_rows(global const uchar* restrict indices, Routing routing, uint tile_rows,
                      global uchar* restrict sort) {
  if (routing.tiles == 0) return;  // The first launch, which only completes the build.
  global int* const tiles = (global int*)(sort + routing.sort_offset);
  for (uint place = get_global_id(0); place <= routing.experts; place += get_global_size(0)) {
    const int expert = (int)place - 1;
    uint before = 0;
    uint through = 0;
    for (uint row = 0; row < routing.rows; ++row) {
      const int chosen = expert_of(indices, routing, row);
      before += chosen < expert;
      through += chosen <= expert;
    }
    global int* const own = tiles + (ulong)(before / tile_rows + place) * (1 + tile_rows);
    const uint ints = (through / tile_rows + 1 - before / tile_rows) * (1 + tile_rows);
    for (uint i = 0; i < ints; ++i) own[i] = i % (1 + tile_rows) == 0 ? expert : -1;
    for (uint row = 0, found = 0; found < through - before; ++row) {
      if (expert_of(indices, routing, row) != expert) continue;
      own[found + found / tile_rows + 1] = row;
      ++found;
    }
  }
}
