// The copy kernels. Each is a program of its own, chosen by a macro, so that none waits for the
// others to compile.

#if defined(TILE_BITS)

kernel void copy_tiles(TilesJob job, global uchar* target, global const uchar* source,
                       local long* memory) {
  transpose_tile(&job, target, source, memory, get_group_id(0), get_local_id(0), get_local_size(0),
                 TILE_BITS);
}

#elif defined(UNIT)

kernel void copy_rows(RowsJob job, global uchar* target, global const uchar* source) {
  const union {
    ulong2 words;
    UNIT unit;
  } pattern = {(ulong2)(job.pattern)};
  for (long index = get_global_id(0); index < job.walk.count; index += get_global_size(0)) {
    const Place at = locate(&job.walk, index);
    global const uchar* from = source + ((job.source_bit + at.source) >> 3);
    global uchar* to = target + ((job.target_bit + at.target) >> 3);
    UNIT units[kUnitsOfThread];
    UNROLL
    for (int i = 0; i < kUnitsOfThread; ++i) {
      units[i] = pattern.unit;
      if (i < job.units && !job.is_fill)
        units[i] = *(global const UNIT*)(from + i * job.source_step);
    }
    UNROLL
    for (int i = 0; i < kUnitsOfThread; ++i) {
      if (i < job.units) *(global UNIT*)(to + i * job.target_step) = units[i];
    }
  }
}

#elif defined(CONVERT)

kernel void convert_rows(ConversionJob job, global uchar* target, global const uchar* source) {
  local uint table[256];
  convert_vec8s(&job, target, source, table, get_group_id(0), get_local_id(0), get_local_size(0));
}

#else

kernel void copy_general(CopyJob job, global uchar* target, global const uchar* source) {
  const long run = run_of_thread(&job);
  for (long first = get_global_id(0) * run; first < job.walk.count;
       first += get_global_size(0) * run) {
    copy_run(&job, target, source, first, min(first + run, job.walk.count));
  }
}

#endif
