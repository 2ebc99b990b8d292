// A few tokens times four-bit weights, widened to bfloat16 in registers and summed by mma.sync.
//
// At the speed of HBM there is time for about five instructions a weight, so weights are widened
// two at a time with masks and multiplies, and never converted. `four_bit.pack` sets the layout.

constexpr int WARPS = 8;   // they share a panel of rows, and take its steps in turn
constexpr int BLOCKS = 4;  // for an SM: more warps hide the loads better than prefetching does
constexpr int PANEL = 32;  // rows
constexpr int PARTS = 4;   // the rows that one lane sees, 8 apart
constexpr int TOKENS = 8;  // the columns of one mma.sync

using Pair = unsigned;  // two bfloat16 values

__device__ Pair multiply_add(Pair a, Pair b, Pair c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

__device__ Pair twice(Pair pair, int half) {
  if (half) asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(pair));
  else asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(pair));
  return pair;
}

// One instruction, where the compiler would spend two on the two constants.
__device__ unsigned mask_and_set(unsigned word, unsigned mask, unsigned set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(set));
  return word;
}

__device__ void mma(float (&sum)[4], Pair a0, Pair a1, Pair a2, Pair a3, Pair b0, Pair b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Weights are read once, so they leave L1 to the tokens.
__device__ uint4 stream(const uint4* from) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
  return v;
}

__device__ unsigned short to_bfloat16(float value) {
  unsigned short rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
  return rounded;
}

__device__ Pair multiply(Pair a, Pair b) { return multiply_add(a, b, 0x80008000); }  // adds -0

__device__ constexpr Pair power_of_two(int exponent) { return (127 + exponent) * 0x00800080u; }

// The low or the high two bytes of a word, one in each half.
__device__ unsigned spread(unsigned word, int half) {
  return __byte_perm(word, 0, half ? 0x4342 : 0x4140);
}

// Each format widens nibbles `i` and `i + 4` of a word, and finds the scale of a lane's word.
struct E2m1 {
  // One multiply copies the nibble to two places, where its sign and its other three bits belong
  // in a bfloat16. That reads as the weight over 2^126, subnormals included.
  static __device__ Pair widen(unsigned word, int i) {
    word >>= i / 2 * 8;
    return (i % 2 ? (word & 0x00F000F0) * 0x104 : (word & 0x000F000F) * 0x1040) & 0x81C081C0;
  }
};

struct Mxfp4 : E2m1 {
  using Scales = unsigned;  // an exponent for each part, the tensor's largest being 2^127
  static constexpr int LANES_A_SCALE = 1;
  static constexpr float UNIT = 0.5f;
  static __device__ Pair scale(Scales scales, int part, int) {
    return twice(spread(scales, part / 2) << 7, part % 2);
  }
};

struct Nvfp4 : E2m1 {
  using Scales = uint2;  // two E4M3 values for each part
  static constexpr int LANES_A_SCALE = 1;
  static constexpr float UNIT = 256;  // 2^126 over the 2^118 below
  static __device__ Pair scale(Scales scales, int part, int word) {
    Pair tiny = spread(part / 2 ? scales.y : scales.x, part % 2) << 4;  // the scales over 2^120
    return twice(multiply(multiply(tiny, power_of_two(120)), power_of_two(118)), word / 2);
  }
};

struct Int4 {
  using Scales = uint2;  // a bfloat16 for each part
  static constexpr int LANES_A_SCALE = 4;
  static constexpr float UNIT = 1;
  // As the low bits of 128.0, a code reads as 128 + code. The weight is code - 8.
  static __device__ Pair widen(unsigned word, int i) {
    Pair raised = mask_and_set(word >> 4 * i, 0x000F000F, power_of_two(7));
    return multiply_add(raised, power_of_two(0), 0xC308C308);  // -136
  }
  static __device__ Pair scale(Scales scales, int part, int) {
    return twice(part / 2 ? scales.y : scales.x, part % 2);
  }
};

// A lane's share of 32 rows by 128 columns: 32 neighbouring weights from each of four rows.
template <class Format>
struct Step {
  uint4 codes[PARTS];
  typename Format::Scales scales;

  __device__ void load(const uint4* all_codes, const void* all_scales, size_t index, int lane) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
      codes[part] = stream(all_codes + (index * PARTS + part) * 32 + lane);
    constexpr int SHARING = Format::LANES_A_SCALE;
    auto typed = static_cast<const typename Format::Scales*>(all_scales);
    scales = __ldg(typed + index * (32 / SHARING) + lane / SHARING);
  }

  __device__ Pair weights(int part, int word, int i) const {
    unsigned words[] = {codes[part].x, codes[part].y, codes[part].z, codes[part].w};
    return multiply(Format::widen(words[word], i), Format::scale(scales, part, word));
  }

  // A sum may take its terms in any order, so the token's values are paired as the weights are.
  __device__ void add_to(float (&sums)[PARTS / 2][4], const uint4* token) const {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      uint4 x = __ldg(token + word);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        unsigned near = i ? x.y : x.x, far = i ? x.w : x.z;
        Pair even = __byte_perm(near, far, 0x5410), odd = __byte_perm(near, far, 0x7632);
#pragma unroll
        for (int part = 0; part < PARTS; part += 2)
          mma(sums[part / 2], weights(part, word, i), weights(part + 1, word, i),
              weights(part, word, i + 1), weights(part + 1, word, i + 1), even, odd);
      }
    }
  }
};

template <class Format>
__device__ void product(const uint4* x, const uint4* codes, const void* scales,
                        const float* tensor_scale, unsigned short* out, int tokens, int steps) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, quad = lane / 4, within = lane % 4;
  // Spare columns repeat the last token, and are never stored.
  const uint4* token = x + (size_t(min(quad, tokens - 1)) * steps * 4 + within) * 4;
  const size_t first = size_t(blockIdx.x) * steps;

  float sums[PARTS / 2][4] = {};
#pragma unroll 1
  for (int step = warp; step < steps; step += WARPS) {
    Step<Format> share;
    share.load(codes, scales, first + step, lane);
    share.add_to(sums, token + step * 16);
  }

  __shared__ float partial[WARPS][TOKENS][PANEL + 4];  // padded, so that no stores share a bank
#pragma unroll
  for (int part = 0; part < PARTS; ++part)
#pragma unroll
    for (int column = 0; column < 2; ++column)
      partial[warp][2 * within + column][8 * part + quad] = sums[part / 2][part % 2 * 2 + column];
  __syncthreads();
#pragma unroll 1
  for (int column = warp; column < tokens; column += WARPS) {
    float total = 0;
#pragma unroll
    for (int other = 0; other < WARPS; ++other) total += partial[other][column][lane];
    size_t place = (size_t(column) * gridDim.x + blockIdx.x) * PANEL + lane;
    out[place] = to_bfloat16(total * Format::UNIT * *tensor_scale);
  }
}

#define KERNEL(name, Format)                                                                 \
  extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS)                           \
      name(const uint4* x, const uint4* codes, const void* scales, const float* tensor_scale, \
           unsigned short* out, long long tokens, long long steps) {                         \
    product<Format>(x, codes, scales, tensor_scale, out, tokens, steps);                     \
  }

KERNEL(linear_mxfp4, Mxfp4)
KERNEL(linear_nvfp4, Nvfp4)
KERNEL(linear_int4, Int4)
