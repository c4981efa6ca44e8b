// Streams, events and graphs. Work runs at once and in order, unless a graph is being captured.
#include "device.h"

static int wait() {
  counts.waits++;
  return capturing ? UNSUPPORTED_IN_CAPTURE : SUCCESS;
}

API int cudaStreamSynchronize() { return wait(); }
API int cudaDeviceSynchronize() { return wait(); }
API int cudaEventSynchronize() { return wait(); }

API int cudaStreamCreateWithFlags(u64* stream) {
  static u64 last = 16;  // the first few numbers name CUDA's default streams
  *stream = ++last;
  return SUCCESS;
}
SAME(cudaStreamDestroy, succeed)

// CuPy records an event after each upload, to learn when it may reuse the staging memory.
API int cudaEventCreateWithFlags(u64* event) {
  *event = 1;
  return SUCCESS;
}
SAME(cudaEventRecord, succeed)
SAME(cudaEventQuery, succeed)
SAME(cudaEventDestroy, succeed)

// All the work of a thread that is capturing goes into the graph, whatever its stream.
API int cudaStreamBeginCapture() {
  capturing = new Graph;
  return SUCCESS;
}

API int cudaStreamIsCapturing(void* stream, int* state) {
  *state = capturing != nullptr;
  return SUCCESS;
}

API int cudaStreamEndCapture(void* stream, Graph** graph) {
  *graph = capturing;
  capturing = nullptr;
  return SUCCESS;
}

API int cudaGraphInstantiate(Graph** runnable, Graph* graph) {
  *runnable = new Graph(*graph);
  return SUCCESS;
}
SAME(cudaGraphInstantiateWithFlags, cudaGraphInstantiate)

API int cudaGraphLaunch(Graph* graph) {
  counts.replays++;
  for (auto& work : *graph)
    if (int status = work()) return status;
  return SUCCESS;
}

API int cudaGraphDestroy(Graph* graph) {
  delete graph;
  return SUCCESS;
}
SAME(cudaGraphExecDestroy, cudaGraphDestroy)

// For the libraries that are written in Python.
API bool is_capturing() { return capturing; }
API void capture(long (*work)()) { capturing->push_back(work); }
