// What the card says about itself.
#include "device.h"

API int succeed() { return SUCCESS; }
SAME(cudaGetLastError, succeed)

API int cudaGetDeviceCount(int* count) {
  *count = settings.gpus;
  return settings.gpus ? SUCCESS : NO_DEVICE;
}

API int cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return SUCCESS;
}

API int cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= settings.gpus) return INVALID_DEVICE;
  current_gpu = gpu;
  return SUCCESS;
}

API int cuCtxGetCurrent(u64* context) {
  *context = 1 + current_gpu;
  return SUCCESS;
}

API int cudaDriverGetVersion(int* version) {
  *version = 13000;
  return SUCCESS;
}

API int cudaDeviceGetPCIBusId(char* id, int size, int gpu) {
  snprintf(id, size, "0:%d:0.0", gpu);
  return SUCCESS;
}

// With no peer access, CuPy refuses an array that is not on the current GPU.
API int cudaDeviceCanAccessPeer(int* can) {
  *can = 0;
  return SUCCESS;
}

API int cudaDeviceGetAttribute(int* value, int which) {
  std::map<int, long> known = {
      {1, 1024},                 // threads in a block
      {8, 48 << 10},             // shared memory in a block
      {10, 32},                  // threads in a warp
      {16, 40},                  // multiprocessors
      {39, 2048},                // threads in a multiprocessor
      {75, settings.arch / 10},  // compute capability
      {76, settings.arch % 10},
  };
  *value = known[which];
  return SUCCESS;
}

// Only the name and the warp's size.
API int cudaGetDeviceProperties(char* properties) {
  memset(properties, 0, 1000);
  strcpy(properties, "cupy-on-cpu");
  *(int*)(properties + 308) = 32;
  return SUCCESS;
}
SAME(cudaGetDeviceProperties_v2, cudaGetDeviceProperties)  // its name in CUDA 12

API int create_handle(u64* handle) {
  *handle = 1;  // CuPy takes 0 for a cuBLAS handle that it has yet to make
  return SUCCESS;
}

API int cuGetErrorName(int status, const char** name) {
  static const std::map<int, const char*> names = {
      {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
      {INVALID_PTX, "CUDA_ERROR_INVALID_PTX"},
      {NOT_FOUND, "CUDA_ERROR_NOT_FOUND"},
      {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {LAUNCH_OUT_OF_RESOURCES, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"},
  };
  *name = names.count(status) ? names.at(status) : "CUDA_ERROR_UNKNOWN";
  return SUCCESS;
}

API int cuGetErrorString(int, const char** text) {
  *text = "reported by cupy-on-cpu";
  return SUCCESS;
}
