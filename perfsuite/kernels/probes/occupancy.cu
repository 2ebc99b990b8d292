// Twins that differ in how many bytes an SM keeps in flight, or in how many of them it needs.

constexpr int THREADS = 256;

// ---- Coalescing ----

constexpr int GATHERED = 4;

// Memory moves in sectors of 32 bytes, of which a stride uses ever less.
extern "C" __global__ void gather(const float* __restrict__ in, float* __restrict__ out,
                                  long long count, long long stride) {
  const long long first = (long long)blockIdx.x * THREADS * GATHERED + threadIdx.x;
  float values[GATHERED];
#pragma unroll
  for (int i = 0; i < GATHERED; ++i) {
    if (first + i * THREADS < count) values[i] = in[(first + i * THREADS) * stride];
  }
#pragma unroll
  for (int i = 0; i < GATHERED; ++i) {
    if (first + i * THREADS < count) out[first + i * THREADS] = values[i];
  }
}

// ---- Shared memory against occupancy ----

// Reverses each block's words. They are staged at the far end of the shared memory, so the result
// is right only if all that was asked for is really there.
extern "C" __global__ void mirror(const float4* __restrict__ in, float4* __restrict__ out,
                                  long long shared_words) {
  extern __shared__ float4 shared[];
  float4* stage = shared + shared_words - THREADS;
  const long long word = (long long)blockIdx.x * THREADS + threadIdx.x;
  stage[threadIdx.x] = in[word];
  __syncthreads();
  out[word] = stage[THREADS - 1 - threadIdx.x];
}

// ---- Registers against occupancy ----

constexpr int LONG_RING = 160;

// Copies a value, unless it is negative: then it takes a path that needs LONG_RING registers.
// A kernel is given the registers of its hungriest path, however seldom that runs.
__device__ __forceinline__ void repair(const float* __restrict__ in, float* __restrict__ out,
                                       long long count, long long steps) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= count) return;
  float value = in[index];
  if (value < 0) {
    float ring[LONG_RING];
#pragma unroll
    for (int i = 0; i < LONG_RING; ++i) ring[i] = value * (i + 1);
#pragma unroll 1
    for (int step = 0; step < (int)steps; ++step) {
      const float first = ring[0];
#pragma unroll
      for (int i = 0; i < LONG_RING; ++i) {
        ring[i] += 0.03125f * (i + 1 < LONG_RING ? ring[i + 1] : first);
      }
    }
    value = ring[0];
  }
  out[index] = value;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    repair_free(const float* in, float* out, long long count, long long steps) {
  repair(in, out, count, steps);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    repair_bounded(const float* in, float* out, long long count, long long steps) {
  repair(in, out, count, steps);
}

extern "C" __global__ void __maxnreg__(32)
    repair_capped(const float* in, float* out, long long count, long long steps) {
  repair(in, out, count, steps);
}
