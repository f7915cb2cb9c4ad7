// From an index to a place in both the source and the target. Places and steps are in bits.

enum { kMostAxes = 8 };

typedef struct {
  long extent;
  ulong reciprocal;  // (2^64 - 1) / extent, since a GPU has no instruction that divides.
  long source_step;
  long target_step;
} Axis;

// At least one axis, the fastest first.
typedef struct {
  Axis axes[kMostAxes];
  long rank;
  long count;
} Walk;

typedef struct {
  long source;
  long target;
  long column;  // The index along the first axis.
} Place;

INLINE long quotient(long index, const Axis* axis) {
  const long estimate = (long)multiply_high(index, axis->reciprocal);  // Right, or one too small.
  return estimate + (index - estimate * axis->extent >= axis->extent);
}

INLINE Place locate(const Walk* walk, long index) {
  Place place = {0, 0, 0};
  if (walk->rank == 1) {
    const Place only = {index * walk->axes[0].source_step, index * walk->axes[0].target_step,
                        index};
    return only;
  }
  OVER_AXES
  for (int i = 0; i < kMostAxes; ++i) {
    if (i == walk->rank) break;
    const long rest = i + 1 == walk->rank ? 0 : quotient(index, &walk->axes[i]);
    index -= rest * walk->axes[i].extent;
    if (i == 0) place.column = index;
    place.source += index * walk->axes[i].source_step;
    place.target += index * walk->axes[i].target_step;
    index = rest;
  }
  return place;
}
