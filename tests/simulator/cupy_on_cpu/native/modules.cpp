// Loading kernels. modules.py does the work.
#include "device.h"

// Each returns a Status, and Python sets them.
extern "C" {
long (*load_module)(void** module, const char* ptx);
long (*load_function)(Function* function, void* module, const char* name);
}

API int cuModuleLoadData(void** module, const char* ptx) { return load_module(module, ptx); }

API int cuModuleGetFunction(Function** function, void* module, const char* name) {
  *function = new Function;
  return load_function(*function, module, name);
}

SAME(cuModuleUnload, succeed)
