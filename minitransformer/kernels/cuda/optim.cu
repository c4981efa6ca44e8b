// The update. Each kernel takes all of a model's arrays in one launch, in place of a hundred.
//
// `table` has a row for each array: its size, and then addresses. `blocks_each` blocks share one.

#define EACH_ELEMENT(i, row) \
  for (i64 i = blockIdx.x % blocks_each * blockDim.x + threadIdx.x; i < row[0]; \
       i += i64(blocks_each) * blockDim.x)

// A row is: size, address, and place in `flat`.
extern "C" __global__ void pack(const i64* table, float* flat, int blocks_each) {
  const i64* row = table + 3 * (blockIdx.x / blocks_each);
  const real* part = reinterpret_cast<const real*>(row[1]);
  EACH_ELEMENT(i, row) flat[row[2] + i] = float(part[i]);
}

// A row is: size and address. There is one partial sum for each block, and the caller adds them.
extern "C" __global__ void squared_norm(const i64* table, acc* partial, int blocks_each) {
  const i64* row = table + 2 * (blockIdx.x / blocks_each);
  const real* x = reinterpret_cast<const real*>(row[1]);
  acc sum = 0;
  EACH_ELEMENT(i, row) sum += acc(x[i]) * acc(x[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) partial[blockIdx.x] = sum;
}

// A row is: size, and the addresses of the weight, its gradient and its two averages.
// `factors` has three numbers for each: Adam's two bias corrections, and what decay leaves.
// `scale` clips the gradient. It comes from the norm, on the device.
extern "C" __global__ void adam(
    const i64* table, const acc* factors, const acc* scale, int blocks_each,
    acc mean_rate, acc square_rate, acc eps) {
  const i64* row = table + 5 * (blockIdx.x / blocks_each);
  real* weight = reinterpret_cast<real*>(row[1]);
  const real* grad = reinterpret_cast<const real*>(row[2]);
  acc* mean = reinterpret_cast<acc*>(row[3]);
  acc* square = reinterpret_cast<acc*>(row[4]);
  factors += 3 * (blockIdx.x / blocks_each);
  acc step_size = factors[0], root_correction = factors[1], kept = factors[2];
  EACH_ELEMENT(i, row) {
    acc g = acc(grad[i]) * *scale;
    mean[i] += mean_rate * (g - mean[i]);
    square[i] += square_rate * (g * g - square[i]);
    acc change = step_size * mean[i] / (sqrt(square[i]) / root_correction + eps);
    weight[i] = real(acc(weight[i]) * kept - change);
  }
}
