// Cuts a stack's rows into the tiles of `routing.cl`. A work-group takes one expert, and each of
// its items a run of the rows. No group needs another's count: an expert's tiles start at (the rows
// of earlier experts) / `tile_rows`, plus one for each earlier expert, which leaves room for every
// ragged last tile.
kernel void sort_rows(global const uchar* restrict indices, Routing routing, uint tile_rows,
                      global uchar* restrict sort, local uint2* counts) {
  if (routing.tiles == 0) return;  // The first launch, which only completes the build.
  const int expert = (int)get_group_id(0) - 1;
  const uint item = get_local_id(0);
  const uint items = get_local_size(0);
  const uint first_row = (ulong)routing.rows * item / items;
  const uint end_row = (ulong)routing.rows * (item + 1) / items;

  // x counts the rows of earlier experts, and y those of this one.
  uint2 seen = 0;
  for (uint row = first_row; row < end_row; ++row) {
    const int chosen = expert_of(indices, routing, row);
    seen += (uint2)(chosen < expert, chosen == expert);
  }
  counts[item] = seen;
  barrier(CLK_LOCAL_MEM_FENCE);
  // Two loops, because PoCL 3.1 miscompiles one that all items run equally often, when it follows
  // a barrier that an early return can skip.
  uint2 all = 0;
  for (uint other = 0; other < item; ++other) all += counts[other];
  uint place = all.y;
  for (uint other = item; other < items; ++other) all += counts[other];

  const uint first_tile = all.x / tile_rows + get_group_id(0);
  const uint tiles = (all.x + all.y) / tile_rows + 1 - all.x / tile_rows;
  global int* own = (global int*)(sort + routing.sort_offset) + (ulong)first_tile * (1 + tile_rows);
  for (uint tile = item; tile < tiles; tile += items) own[tile * (1 + tile_rows)] = expert;
  for (uint spare = all.y + item; spare < tiles * tile_rows; spare += items) {
    own[spare + spare / tile_rows + 1] = -1;
  }
  for (uint row = first_row; seen.y > 0 && row < end_row; ++row) {
    if (expert_of(indices, routing, row) != expert) continue;
    own[place + place / tile_rows + 1] = row;
    ++place;
  }
}
