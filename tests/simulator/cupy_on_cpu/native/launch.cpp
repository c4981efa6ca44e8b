// Running a kernel: one block at a time, and in a block one thread at a time until it waits.
#include "device.h"

static std::mutex launch_lock;  // one kernel runs at a time, so the rest here can be static
static const Kernel* running;
static jmp_buf escape;

static void fault(const char* what, u64 address) {
  fprintf(stderr, "cupy-on-cpu: %s (%#llx) in kernel %s\n", what, address, running->name);
  longjmp(escape, 1);
}

// Who goes n-th. Code that lacks a barrier often works in only one of the two orders.
static u64 turn(u64 n, u64 count) { return settings.backward ? count - 1 - n : n; }

// Runs a warp until each of its lanes is done or at the block's barrier.
static void run_warp(Thread* lanes, u32 count, Block& block, u8* frames) {
  for (;;) {
    u32 at_warp = 0, at_barrier = 0;
    for (u32 n = 0; n < count; n++) {
      u32 i = turn(n, count);
      Thread& lane = lanes[i];
      if (lane.state == READY)
        lane.state = running->run(&lane, &block, frames + i * running->frame_size);
      at_warp |= u32(lane.state == AT_WARP) << i;
      at_barrier |= u32(lane.state == AT_BARRIER) << i;
    }
    if (!at_warp) return;

    bool stuck = true;
    memset(block.offers, 0xff, sizeof block.offers);  // a lane that has left offers NaN
    for (u32 i = 0; i < count; i++) {
      if (lanes[i].state != AT_WARP || lanes[i].mask & at_barrier) continue;
      block.offers[i] = lanes[i].offer;
      lanes[i].state = READY;
      stuck = false;
    }
    block.present = at_warp;
    if (stuck) fault("deadlock between a shuffle and a barrier", at_warp);
  }
}

static void run_block(Thread* threads, u32 count, Block& block, u8* frames) {
  memset(block.shared, 0xff, block.shared_size);
  if (!running->frame_size) {
    for (u32 n = 0; n < count; n++) running->run(&threads[turn(n, count)], &block, nullptr);
    return;
  }
  for (u32 i = 0; i < count; i++) {
    threads[i].state = READY;
    threads[i].resume = 0;
  }
  u32 warps = (count + 31) / 32;
  for (bool unfinished = true; unfinished;) {
    for (u32 n = 0; n < warps; n++) {
      u32 first = 32 * turn(n, warps);
      u8* own_frames = frames + u64(first) * running->frame_size;
      run_warp(threads + first, std::min(32u, count - first), block, own_frames);
    }
    unfinished = false;
    for (u32 i = 0; i < count; i++) {
      if (threads[i].state != AT_BARRIER) continue;
      threads[i].state = READY;
      unfinished = true;
    }
  }
}

struct Extent {
  u32 x, y, z;
  u64 count() const { return u64(x) * y * z; }
  void locate(u64 i, u32* place) const {
    place[0] = i % x;
    place[1] = i / x % y;
    place[2] = i / x / y;
  }
};

static int run_grid(Function function, Extent grid, Extent size, u32 dynamic_shared,
                    const std::vector<u8>& arguments) {
  std::lock_guard hold(launch_lock);
  const Kernel* kernel = function.kernel;
  static Thread threads[1024];
  // Static, and so above the arena, where at_generic expects them. The heap may lie below it.
  alignas(128) static u8 shared[48 << 10], params[32 << 10], frames[256 << 20];
  if (size.count() * kernel->frame_size > sizeof frames) return LAUNCH_OUT_OF_RESOURCES;

  for (u32 i = 0; i < size.count(); i++) {
    threads[i] = {.laneid = i % 32};
    size.locate(i, threads[i].tid);
  }
  std::copy(arguments.begin(), arguments.end(), params);
  Block block = {
      .nctaid = {grid.x, grid.y, grid.z},
      .ntid = {size.x, size.y, size.z},
      .shared = shared,
      .shared_size = kernel->shared_size + dynamic_shared,
      .globals = function.globals,
      .params = params,
      .params_size = u32(arguments.size()),
      .fault = fault,
  };
  running = kernel;
  if (setjmp(escape)) return ILLEGAL_ADDRESS;
  for (u64 n = 0; n < grid.count(); n++) {
    grid.locate(turn(n, grid.count()), block.ctaid);
    run_block(threads, size.count(), block, frames);
  }
  return SUCCESS;
}

API int cuLaunchKernel(Function* function, u32 grid_x, u32 grid_y, u32 grid_z, u32 x, u32 y,
                       u32 z, u32 dynamic_shared, void* stream, void** pointers) {
  const Kernel* kernel = function->kernel;
  Extent grid = {grid_x, grid_y, grid_z}, size = {x, y, z};
  if (!grid.count() || grid.x >> 31 || grid.y >> 16 || grid.z >> 16) return INVALID_VALUE;
  if (!size.count() || size.count() > 1024 || size.z > 64) return INVALID_VALUE;
  if (kernel->shared_size + dynamic_shared > 48 << 10) return INVALID_VALUE;
  if (size.count() > kernel->max_threads) return LAUNCH_OUT_OF_RESOURCES;

  std::vector<u8> arguments;
  for (u32 i = 0; i < kernel->param_count; i++) {
    Param param = kernel->params[i];
    arguments.resize(param.offset + param.size);
    memcpy(&arguments[param.offset], pointers[i], param.size);
  }
  // CuPy names each elementwise kernel for its dtypes.
  if (strstr(kernel->name, "float64")) counts.float64++;
  counts.launches++;
  return run_grid(*function, grid, size, dynamic_shared, arguments);
}
