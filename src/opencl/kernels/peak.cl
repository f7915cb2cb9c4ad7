// Kernels that do nothing but read, or nothing but multiply-add, to find the device's limits.
// Each stores a result that depends on all its work, so that the compiler can drop none of it.

// A work-group reads STEPS vectors an item, front to back.
kernel void read_memory(global const Words* restrict memory, global Words* restrict sink) {
  global const Words* start = memory + get_group_id(0) * get_local_size(0) * STEPS;
  Words sum = 0;
#pragma unroll 8
  for (size_t step = 0; step < STEPS; ++step) {
    sum += start[step * get_local_size(0) + get_local_id(0)];
  }
  if (any(sum == 1u)) sink[0] = sum;
}

kernel void multiply_add(float factor, uint steps, global Floats* restrict sink) {
  Floats sums[CHAINS];
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) sums[i] = sink[i] + (float)get_local_id(0);
#pragma unroll 8
  for (uint step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
  }
#pragma unroll
  for (int i = 1; i < CHAINS; ++i) sums[0] += sums[i];
  if (any(sums[0] < 0.0f)) sink[0] = sums[0];
}
