// Put in front of every other file here. launch.py defines one of the four dtype names.
//
// `real` is how arrays are stored. `acc` is what the arithmetic is done in: 16-bit values
// are widened as they are read, and rounded once, as they are written.

#if defined(DTYPE_float16)
#include <cuda_fp16.h>
typedef __half real;
typedef float acc;
#elif defined(DTYPE_bfloat16)
#include <cuda_bf16.h>
typedef __nv_bfloat16 real;
typedef float acc;
#elif defined(DTYPE_float32)
typedef float real;
typedef float acc;
#elif defined(DTYPE_float64)  // slow, but it lets gradcheck judge the kernels themselves
typedef double real;
typedef double acc;
#endif

typedef long long i64;
typedef unsigned long long u64;

#define MINUS_INFINITY acc(__int_as_float(0xff800000))  // NVRTC has no <math.h>
#define ALL_LANES 0xffffffffu

// A warp is 32 threads, its lanes, that can read each other's registers.
__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 warp_number() { return thread_number() / 32; }

// Five rounds of swapping with a partner leave every lane holding the total.
// All 32 lanes must get here, so a kernel may return early only a whole warp at a time.
__device__ inline acc warp_sum(acc x) {
  for (int distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(ALL_LANES, x, distance);
  return x;
}

__device__ inline acc warp_max(acc x) {
  for (int distance = 16; distance > 0; distance /= 2)
    x = fmax(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// Warps cannot read each other's registers, so they meet in shared memory. Lane w gets the
// value of warp w, or `neutral` if the block has no such warp.
__device__ inline acc across_warps(acc x, acc neutral) {
  __shared__ acc of_warp[32];
  __syncthreads();  // the previous call has been read
  if (lane() == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();  // every warp has written
  return lane() < int(blockDim.x / 32) ? of_warp[lane()] : neutral;
}

__device__ inline acc block_sum(acc x) { return warp_sum(across_warps(warp_sum(x), 0)); }
__device__ inline acc block_max(acc x) {
  return warp_max(across_warps(warp_max(x), MINUS_INFINITY));
}

// Sums down columns use blocks 32 columns wide, in which each warp takes some of the rows.
// This adds up the warps' parts, in a fixed order.
__device__ inline acc column_total(acc part) {
  __shared__ acc parts[32][32];
  __syncthreads();  // the previous call has been read
  parts[threadIdx.x / 32][lane()] = part;
  __syncthreads();  // every warp has written its part
  acc total = 0;
  for (int warp = 0; warp < int(blockDim.x / 32); warp++) total += parts[warp][lane()];
  return total;
}

// Dropout keeps no state and no mask: backward hashes the same seed and place again.
// These are the bits that streams.keep_block draws.
struct Dropout {
  u64 seed;
  int threshold;
  acc keep_scale;

  // 0 for a dropped element, and 1 / (1 - rate) for a kept one.
  __device__ acc factor(i64 row, int column, int width) const {
    if (threshold == 0) return keep_scale;
    u64 z = u64(row * ((width + 3) / 4) + column / 4) * 0x9E3779B97F4A7C15ull + seed;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    z ^= z >> 31;
    return int((z >> (16 * (column % 4))) & 0xffff) >= threshold ? keep_scale : acc(0);
  }
};
