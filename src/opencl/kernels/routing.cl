// Which expert each row of a stack's sums takes.
//
// A *tile* is up to `tile_rows` rows of one expert. The sort lists each tile as 1 + `tile_rows`
// ints: the expert, or -1 for indices that are out of range, and then its rows in rising order,
// padded with -1. A tile may be empty.

// The host's `Routing`.
typedef struct {
  ulong indices_offset, sort_offset, weights_offset, totals_offset;
  ulong expert_bytes, bias_stride;
  uint experts, rows, repeats, top_k, tiles;
  int index_bytes, gate, unused;
} Routing;

// -1 for an index that is out of range.
INLINE int expert_of(global const uchar* indices, Routing routing, uint row) {
  const long index = load_index(indices + routing.indices_offset, routing.index_bytes, row);
  return (ulong)index < routing.experts ? (int)index : -1;
}
