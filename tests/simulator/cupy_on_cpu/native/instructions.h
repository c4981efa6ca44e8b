// What translated kernels call: the parts of an instruction that need more than an expression.
#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))
// gcc takes far longer over a kernel than the kernel takes to run, if its branches are inlined.
#define CALLED static __attribute__((noinline))
#define CAST(from, to, x) ((union { from a; to b; }){x}).b
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Addresses

CALLED u64 at_global(Block* B, u64 address, u32 size) {
  u64 i = address - ARENA;
  if (address & (size - 1)) B->fault("misaligned address", address);
  if (i >= ARENA_SIZE || i % 256 + size > VALID[i / 256])
    B->fault("illegal global address", address);
  return address;
}

CALLED u64 at_shared(Block* B, u32 address, u32 size) {
  if (address & (size - 1) || (u64)address + size > B->shared_size)
    B->fault("illegal shared address", address);
  return (u64)B->shared + address;
}

CALLED u64 at_param(Block* B, u64 address, u32 size) {
  if (address < (u64)B->params || address + size > (u64)B->params + B->params_size)
    B->fault("illegal parameter address", address);
  return address;
}

// Local and shared memory and the parameters all lie above the arena.
CALLED u64 at_generic(Block* B, u64 address, u32 size) {
  return address < ARENA + ARENA_SIZE ? at_global(B, address, size) : address;
}

// Between bits and floats. "ftz" flushes a subnormal number to zero.

INLINE u32 flush(u32 x) { return x & 0x7f800000 ? x : x & 0x80000000; }

#define from_f16(x) ((float)CAST(u16, _Float16, x))
#define from_bf16(x) CAST(u32, float, (u32)(x) << 16)
#define from_f32(x) CAST(u32, float, x)
#define from_f32_ftz(x) from_f32(flush(x))
#define from_f64(x) CAST(u64, double, x)
#define to_f16(x) CAST(_Float16, u16, x)
#define to_f32(x) CAST(float, u32, x)
#define to_f32_ftz(x) flush(to_f32(x))
#define to_f64(x) CAST(double, u64, x)

// Rounding toward zero ('z'), minus infinity ('m') or plus infinity ('p').
#define DIRECTED(name, type, wider, next)                                   \
  INLINE type name(wider x, char mode) {                                    \
    type nearest = x;                                                       \
    if (mode == 'z') mode = x < 0 ? 'p' : 'm';                              \
    if (mode == 'm' && nearest > x) return next(nearest, -__builtin_inf()); \
    if (mode == 'p' && nearest < x) return next(nearest, __builtin_inf());  \
    return nearest;                                                         \
  }
DIRECTED(directed_f32, float, double, __builtin_nextafterf)
DIRECTED(directed_f64, double, __float128, __builtin_nextafter)

CALLED u16 to_bf16(double x) {
  if (x != x) return 0x7fff;
  // An inexact float32 is made odd, so that rounding it again is the same as rounding once.
  float nearest = x;
  u32 bits = nearest == x ? to_f32(nearest) : to_f32(directed_f32(x, 'z')) | 1;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

CALLED u32 permute(u64 bytes, u32 picks) {
  u32 out = 0;
  for (int i = 0; i < 4; i++, picks >>= 4) {
    s8 byte = bytes >> (picks & 7) * 8;
    out |= (u32)(u8)(picks & 8 ? byte >> 7 : byte) << i * 8;
  }
  return out;
}

// Threads that work together

#define WAIT(n, why) T->resume = n; return why; resume_##n:;
#define MEET(n, lanes) T->mask = lanes; WAIT(n, AT_WARP)
#define OFFERED(lane) B->offers[lane]

// The lane that a shuffle reads. The mode is 'u' (up), 'd' (down), 'b' (butterfly) or 'i' (index).
CALLED u32 shuffle_lane(char mode, int lane, int b, int c, u8* in_range) {
  int segment = c >> 8 & 31;
  int first = lane & segment, last = first | (c & 31 & ~segment);
  b &= 31;
  int other = mode == 'u' ? lane - b : mode == 'd' ? lane + b : lane ^ b;
  if (mode == 'i') other = first | (b & ~segment);
  *in_range = mode == 'u' ? other >= last : other <= last;
  return *in_range ? other : lane;
}

CALLED u32 ballot(Block* B, u32 mask) {
  u32 votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (OFFERED(lane) & 1) << lane;
  return votes & mask & B->present;
}
