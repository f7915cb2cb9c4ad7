// The copy that takes any two views, an element at a time. It touches no byte that holds none of
// their elements.

typedef struct {
  Walk walk;  // In the order of the target's addresses.
  long source_bit;
  long target_bit;
  Element from;
  Element to;
  ulong fill_code;
  int is_fill;  // There is no source, and every element becomes `fill_code`.
  int converts;
  // Whether elements wider than a byte start on multiples of their size.
  int is_source_aligned;
  int is_target_aligned;
} CopyJob;

INLINE ulong load_code(GLOBAL const uchar* base, long bit, int bits, int is_aligned) {
  GLOBAL const uchar* bytes = base + (bit >> 3);
  if (bits <= 8) {
    const int shift = (int)(bit & 7);
    const uint window = shift + bits > 8 ? bytes[0] | bytes[1] << 8 : bytes[0];
    return window >> shift & ((1U << bits) - 1);
  }
  if (is_aligned) {
    if (bits == 16) return *(GLOBAL const ushort*)bytes;
    return bits == 32 ? *(GLOBAL const uint*)bytes : *(GLOBAL const ulong*)bytes;
  }
  ulong code = 0;
  for (int i = bits / 8 - 1; i >= 0; --i) code = code << 8 | bytes[i];
  return code;
}

// For elements of whole bytes.
INLINE void store_code(GLOBAL uchar* base, long bit, int bits, int is_aligned, ulong code) {
  GLOBAL uchar* bytes = base + (bit >> 3);
  if (!is_aligned || bits == 8) {
    for (int i = 0; i < bits / 8; ++i) bytes[i] = (uchar)(code >> 8 * i);
  } else if (bits == 16) {
    *(GLOBAL ushort*)bytes = (ushort)code;
  } else if (bits == 32) {
    *(GLOBAL uint*)bytes = (uint)code;
  } else {
    *(GLOBAL ulong*)bytes = code;
  }
}

// Gathers narrow elements into bytes, and writes those from `first_own` up to `end_own`.
typedef struct {
  long first_own;
  long end_own;
  long byte;  // The two words below hold bits for this byte and the next.
  uint value;
  uint mask;
} ByteWriter;

INLINE void advance_writer(ByteWriter* writer, GLOBAL uchar* target, long byte) {
  for (; writer->mask != 0 && writer->byte < byte; ++writer->byte) {
    const uint mask = writer->mask & 0xFF;
    if (writer->byte >= writer->first_own && writer->byte < writer->end_own) {
      const uint kept = mask == 0xFF ? 0 : target[writer->byte] & ~mask;
      target[writer->byte] = (uchar)(kept | writer->value);
    }
    writer->value >>= 8;
    writer->mask >>= 8;
  }
  writer->byte = byte;
}

INLINE long byte_after(const CopyJob* job, long index) {
  return (job->target_bit + locate(&job->walk, index).target + job->to.bits + 7) >> 3;
}

// Copies the elements from `first` up to `end`. A byte that several runs share belongs to the first
// of them, which goes on into the next runs' elements to finish it. So runs need no atomics.
INLINE void copy_run(const CopyJob* job, GLOBAL uchar* target, GLOBAL const uchar* source,
                     long first, long end) {
  const int bits = job->to.bits;
  ByteWriter writer = {0, 0, 0, 0, 0};
  if (bits < 8) {
    if (first > 0) writer.first_own = byte_after(job, first - 1);
    writer.end_own = byte_after(job, end - 1);
    end = job->walk.count;
  }
  Place at = {0, 0, job->walk.axes[0].extent};
  for (long index = first; index < end; ++index) {
    if (at.column == job->walk.axes[0].extent) at = locate(&job->walk, index);
    const long bit = job->target_bit + at.target;
    if (bits < 8 && bit >> 3 >= writer.end_own) break;

    ulong code = job->fill_code;
    if (!job->is_fill) {
      code = load_code(source, job->source_bit + at.source, job->from.bits, job->is_source_aligned);
      if (job->converts) code = convert_element(job->from, job->to, code);
    }
    if (bits < 8) {
      advance_writer(&writer, target, bit >> 3);
      writer.value |= (uint)code << (bit & 7);
      writer.mask |= ((1U << bits) - 1) << (bit & 7);
    } else {
      store_code(target, bit, bits, job->is_target_aligned, code);
    }
    at.source += job->walk.axes[0].source_step;
    at.target += job->walk.axes[0].target_step;
    ++at.column;
  }
  advance_writer(&writer, target, writer.byte + 2);
}

// The elements that one thread of a GPU takes: enough to fill whole bytes.
INLINE int run_of_thread(const CopyJob* job) { return job->to.bits < 8 ? 8 : 1; }
