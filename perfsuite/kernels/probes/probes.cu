// Twins that differ in one thing. They are CUDA C++ because Triton would arrange registers and
// shared memory for us, and that arrangement is the subject.

// ---- Register spills ----

constexpr int RING = 64;

// Each thread smooths a ring of RING values again and again. All of them stay live throughout.
__device__ __forceinline__ void smooth_ring(const float* in, float* out, long long threads,
                                            long long steps) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= threads) return;
  float ring[RING];
#pragma unroll
  for (int i = 0; i < RING; ++i) ring[i] = in[i * threads + thread];
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const float first = ring[0];
#pragma unroll
    for (int i = 0; i < RING; ++i) ring[i] += 0.03125f * (i + 1 < RING ? ring[i + 1] : first);
  }
#pragma unroll
  for (int i = 0; i < RING; ++i) out[i * threads + thread] = ring[i];
}

extern "C" __global__ void __maxnreg__(128)
    ring_in_registers(const float* in, float* out, long long threads, long long steps) {
  smooth_ring(in, out, threads, steps);
}

extern "C" __global__ void __maxnreg__(40)
    ring_spilled(const float* in, float* out, long long threads, long long steps) {
  smooth_ring(in, out, threads, steps);
}

// ---- Bank conflicts ----

constexpr int BANKS = 32;
constexpr int TABLE = BANKS * (BANKS + 1);

// Lane l sums table[l * stride + j] over j, `passes` times. The 32 lanes of each load fall in
// 32 / gcd(stride, 32) banks, and each bank serves one of them a cycle.
extern "C" __global__ void strided_sum(const int* table, int* out, long long stride,
                                       long long passes) {
  __shared__ int copy[TABLE];
  for (int i = threadIdx.x; i < TABLE; i += blockDim.x) copy[i] = table[i];
  __syncthreads();
  // Volatile, or the compiler would read the row once and multiply.
  const volatile int* row = copy + threadIdx.x % BANKS * (int)stride;
  int sum = 0;
  for (int pass = 0; pass < passes; ++pass) {
#pragma unroll
    for (int j = 0; j < BANKS; ++j) sum += row[j];
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

// ---- Transpose ----

constexpr int SIDE = 32;
constexpr int ROWS_A_PASS = 8;

// With a WIDTH of 32, a column of the tile lies in one bank. With 33 it lies in all of them.
template <int WIDTH>
__device__ __forceinline__ void transpose(const float* __restrict__ in, float* __restrict__ out,
                                          long long rows, long long columns) {
  __shared__ float tile[SIDE][WIDTH];
  const long long top = blockIdx.y * SIDE, left = blockIdx.x * SIDE;
  const int x = threadIdx.x;
#pragma unroll
  for (int pass = 0; pass < SIDE; pass += ROWS_A_PASS) {
    const int y = threadIdx.y + pass;
    if (top + y < rows && left + x < columns) tile[y][x] = in[(top + y) * columns + left + x];
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < SIDE; pass += ROWS_A_PASS) {
    const int y = threadIdx.y + pass;
    if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
  }
}

extern "C" __global__ void transpose_32x32(const float* in, float* out, long long rows,
                                           long long columns) {
  transpose<SIDE>(in, out, rows, columns);
}

extern "C" __global__ void transpose_32x33(const float* in, float* out, long long rows,
                                           long long columns) {
  transpose<SIDE + 1>(in, out, rows, columns);
}
