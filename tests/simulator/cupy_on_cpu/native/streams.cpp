// Streams and events. Work runs at once and in order, so there is never anything to wait for.
#include "device.h"

static int wait() {
  counts.waits++;
  return SUCCESS;
}

API int cudaStreamSynchronize() { return wait(); }
API int cudaDeviceSynchronize() { return wait(); }
API int cudaEventSynchronize() { return wait(); }

API int cudaStreamIsCapturing(void* stream, int* state) {
  *state = 0;
  return SUCCESS;
}

// CuPy records an event after each upload, to learn when it may reuse the staging memory.
API int cudaEventCreateWithFlags(u64* event) {
  *event = 1;
  return SUCCESS;
}
SAME(cudaEventRecord, succeed)
SAME(cudaEventQuery, succeed)
SAME(cudaEventDestroy, succeed)
