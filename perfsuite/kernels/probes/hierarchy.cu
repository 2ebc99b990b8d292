// Reads through L2 and no nearer cache, so that the buffer's size alone decides the level.

// Each thread sums every word that is a whole grid from its own, `passes` times.
extern "C" __global__ void sum_words(const uint4* __restrict__ in, unsigned* __restrict__ out,
                                     long long count, long long passes) {
  const long long threads = (long long)gridDim.x * blockDim.x;
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  constexpr int IN_FLIGHT = 4;
  unsigned sum = 0;
  for (int pass = 0; pass < passes; ++pass) {
    for (long long first = thread; first < count; first += IN_FLIGHT * threads) {
      uint4 words[IN_FLIGHT] = {};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        if (first + i * threads < count) words[i] = __ldcg(in + first + i * threads);
      }
#pragma unroll
      for (const uint4& word : words) sum += word.x + word.y + word.z + word.w;
    }
  }
  out[thread] = sum;
}
