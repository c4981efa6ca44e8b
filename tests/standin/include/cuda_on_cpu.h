// Runs CUDA C on one CPU thread: one fiber for each CUDA thread, and one block at a time.
//
// A fiber runs until it reaches a shuffle or a barrier. Each warp goes as far as it can before
// the next one starts, which is the worst case for a kernel with a barrier missing.
// Not modelled: races between blocks, alignment, the GPU's rounding, and speed.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __shared__ static

using std::max;
using std::min;

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Fault { NO_FAULT, DIVERGED, BAD_ARGUMENTS, BAD_BLOCK };
constexpr int MOST_THREADS = 1024, STACK_BYTES = 64 << 10;

struct Fiber {
  jmp_buf place;
  bool exists;
  State state;
  unsigned shuffles;
  unsigned long long offered[2];  // two, so that a lane ahead does not overwrite an unread one
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
void (*kernel_body)(void**);
void** kernel_arguments;

// _setjmp and _longjmp switch stacks with no system call, unlike swapcontext.
void pause_as(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void serve_for_ever() {
  for (;;) {
    kernel_body(kernel_arguments);
    pause_as(DONE);
  }
}

void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].exists) _longjmp(fibers[thread].place, 1);
  fibers[thread].exists = true;
  static ucontext_t first_run;
  getcontext(&first_run);
  first_run.uc_stack.ss_sp = malloc(STACK_BYTES);
  first_run.uc_stack.ss_size = STACK_BYTES;
  makecontext(&first_run, serve_for_ever, 0);
  setcontext(&first_run);
}

// If all of these threads wait at the same kind of place, lets them go on.
bool release(int first, int count, State state) {
  for (int i = first; i < first + count; i++)
    if (fibers[i].state != state) return false;
  for (int i = first; i < first + count; i++) fibers[i].state = READY;
  return true;
}

bool run_block(int threads, bool backward) {
  for (int i = 0; i < threads; i++) fibers[i].state = READY, fibers[i].shuffles = 0;
  do {
    for (int turn = 0; turn < threads; turn += 32) {
      int warp = backward ? threads - 32 - turn : turn;
      do {
        for (int lane = 0; lane < 32; lane++) {
          int thread = warp + (backward ? 31 - lane : lane);
          if (fibers[thread].state == READY) resume(thread);
        }
      } while (release(warp, 32, AT_SHUFFLE));
    }
  } while (release(0, threads, AT_BARRIER));
  if (release(0, threads, DONE)) return true;
  for (Fiber& fiber : fibers) fiber.exists = false;  // some are stuck in mid-kernel
  return false;
}

template <class... Types, size_t... I>
void call(void (*kernel)(Types...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Types*>(arguments[I])...);
}

template <auto Kernel, class... Types>
Fault launch(void (*)(Types...), int blocks, int threads, void** arguments, const int* sizes,
             int count, bool backward) {
  if (count != sizeof...(Types) || !((sizeof(Types) == size_t(*sizes++)) && ...))
    return BAD_ARGUMENTS;
  if (threads % 32 || threads > MOST_THREADS) return BAD_BLOCK;
  kernel_body = [](void** given) { call(Kernel, given, std::index_sequence_for<Types...>{}); };
  kernel_arguments = arguments;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (int turn = 0; turn < blocks; turn++) {
    blockIdx.x = backward ? blocks - 1 - turn : turn;
    if (!run_block(threads, backward)) return DIVERGED;
  }
  return NO_FAULT;
}

}  // namespace

inline void __syncthreads() { pause_as(AT_BARRIER); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  unsigned slot = fibers[threadIdx.x].shuffles++ % 2;
  memcpy(&fibers[threadIdx.x].offered[slot], &value, sizeof value);
  pause_as(AT_SHUFFLE);
  memcpy(&value, &fibers[threadIdx.x / 32 * 32 + lane % 32].offered[slot], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance);
}

template <class T>
void atomicAdd(T* place, T value) { *place += value; }

inline float __int_as_float(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#define EXPORT(name)                                                                        \
  extern "C" int launch_##name(int blocks, int threads, void** arguments, const int* sizes, \
                               int count, int backward) {                                   \
    return launch<name>(name, blocks, threads, arguments, sizes, count, backward);          \
  }
