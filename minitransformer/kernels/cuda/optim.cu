// The update, over one flat buffer: gather the gradients, take their norm, and apply Adam.

// `table` holds three numbers for each gradient: its address, its place in `total`, and its
// size. `blocks_each` blocks share one gradient. This is one launch in place of a hundred.
extern "C" __global__ void accumulate(const i64* table, float* total, int blocks_each, int overwrite) {
  const i64* entry = table + 3 * (blockIdx.x / blocks_each);
  const real* part = reinterpret_cast<const real*>(entry[0]);
  total += entry[1];
  i64 first = blockIdx.x % blocks_each * blockDim.x + threadIdx.x;
  for (i64 i = first; i < entry[2]; i += i64(blocks_each) * blockDim.x)
    total[i] = float(part[i]) + (overwrite ? 0.0f : total[i]);
}

// One partial sum for each block. The caller adds those up.
extern "C" __global__ void sum_of_squares(const real* x, acc* partial, i64 size) {
  acc sum = 0;
  for (i64 i = thread_number(); i < size; i += i64(gridDim.x) * blockDim.x)
    sum += acc(x[i]) * acc(x[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) partial[blockIdx.x] = sum;
}

// `scale` clips the gradient and undoes loss scaling. It comes from the norm, on the device.
// `step_size` and `root_correction` hold Adam's two bias corrections.
extern "C" __global__ void adam(
    real* weight, const real* grad, acc* mean, acc* square, const acc* scale, i64 size,
    acc mean_rate, acc square_rate, acc step_size, acc root_correction, acc eps) {
  i64 i = thread_number();
  if (i >= size) return;
  acc g = acc(grad[i]) * *scale;
  mean[i] += mean_rate * (g - mean[i]);
  square[i] += square_rate * (g * g - square[i]);
  weight[i] = real(acc(weight[i]) - step_size * mean[i] / (sqrt(square[i]) / root_correction + eps));
}
