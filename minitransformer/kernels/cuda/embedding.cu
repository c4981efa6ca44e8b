// The table look-up. One thread for each output element. The host has checked the ids.

extern "C" __global__ void embedding_forward(
    const real* weight, const i64* ids, real* y, i64 size, int width) {
  i64 i = thread_number();
  if (i < size) y[i] = weight[ids[i / width] * width + i % width];
}

// Many tokens share a row, so the adds must be atomic. Their order is not fixed, which is
// why training on a GPU does not repeat bit for bit. dweight starts as zeros.
extern "C" __global__ void embedding_backward(
    const real* dy, const i64* ids, acc* dweight, i64 size, int width, i64 padding_idx) {
  i64 i = thread_number();
  if (i < size && ids[i / width] != padding_idx)
    atomicAdd(&dweight[ids[i / width] * width + i % width], acc(dy[i]));
}
