// The calls that CuPy makes to the CUDA driver and runtime, answered on the host.
// The .cpp files here are compiled as one. A function leaves out last parameters that it ignores.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "kernel.h"

#define API extern "C"
#define SAME(name, as) API int name() __attribute__((alias(#as)));

// The driver and the runtime give these the same numbers.
enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_PTX = 218,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_OUT_OF_RESOURCES = 701,
};

// device.py has the same fields, in the same order.
struct Settings {
  long gpus, arch, megabytes, backward;
};
struct Counts {
  long launches, float64, products, cub, uploads, downloads, copies, memsets;
  long waits, mallocs;
};

extern "C" {
Settings settings;
Counts counts;
}

struct Function {
  const Kernel* kernel;
  u8* globals;
};

static thread_local int current_gpu;
