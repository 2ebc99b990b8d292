// The timer's own kernels. They are CUDA C++ so that a Triton upgrade cannot change them.

__device__ long long now_ns() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Does nothing. Its launches bracket a call in the profiler's records.
extern "C" __global__ void perfsuite_mark() {}

// Does nothing either. Its records are there to be lost in place of those that matter.
extern "C" __global__ void perfsuite_pad() {}

// Reads a buffer larger than L2. Writing would leave dirty lines for the timed kernel to pay for.
extern "C" __global__ void perfsuite_evict(uint4* scratch, long long count) {
  unsigned seen = 0;
  const long long step = (long long)gridDim.x * blockDim.x;
#pragma unroll 4
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
    const uint4 words = __ldcg(scratch + i);
    seen |= words.x | words.y | words.z | words.w;
  }
  // The buffer holds zeros, so this never stores, but the compiler must keep the loads.
  if (seen) scratch->x = 0;
}

extern "C" __global__ void perfsuite_spin(long long duration_ns) {
  const long long start = now_ns();
  while (now_ns() - start < duration_ns) {
  }
}

// Watches the time go by. A long jump means that the card ran another process in between.
// Writes the cycles, the nanoseconds, and the nanoseconds lost to jumps.
extern "C" __global__ void perfsuite_watch(long long* out, long long duration_ns,
                                           long long jump_ns) {
  const long long start = now_ns(), first_cycle = clock64();
  long long previous = start, lost = 0;
  while (previous - start < duration_ns) {
    const long long time = now_ns();
    if (time - previous > jump_ns) lost += time - previous;
    previous = time;
  }
  out[0] = clock64() - first_cycle;
  out[1] = previous - start;
  out[2] = lost;
}

// Keeps the FP32 units busy for a fixed number of steps, each of four multiply-adds a thread.
extern "C" __global__ void perfsuite_multiply(long long steps, float scale) {
  float a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3;
#pragma unroll 16
  for (int step = 0; step < (int)steps; ++step) {
    a = a * scale + 1;
    b = b * scale + 1;
    c = c * scale + 1;
    d = d * scale + 1;
  }
  // The sum is never negative, but the compiler must keep the arithmetic.
  if (a + b + c + d < 0) __trap();
}
