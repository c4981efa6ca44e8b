// What follows a matrix product: y = residual + dropout(activation(x + bias)).
// One thread for each element. A null pointer leaves that part out.

enum Activation { NONE, RELU, GELU_TANH };

#define GELU_C acc(0.7978845608028654)  // sqrt(2 / pi)
#define GELU_A acc(0.044715)

__device__ inline acc activate(acc x, int activation) {
  if (activation == RELU) return x < 0 ? acc(0) : x;
  if (activation == GELU_TANH) return x / 2 * (1 + tanh(GELU_C * (x + GELU_A * x * x * x)));
  return x;
}

__device__ inline acc slope(acc x, int activation) {
  if (activation == RELU) return x > 0 ? 1 : 0;
  acc t = tanh(GELU_C * (x + GELU_A * x * x * x));
  return (1 + t + x * (1 - t * t) * GELU_C * (1 + 3 * GELU_A * x * x)) / 2;
}

// y may be x itself.
extern "C" __global__ void elementwise_forward(
    const real* x, const real* bias, const real* residual, real* y, i64 size, int width,
    int activation, u64 seed, int threshold, acc keep_scale) {
  i64 i = thread_number();
  if (i >= size) return;
  int column = i % width;
  acc value = acc(x[i]) + (bias ? acc(bias[column]) : acc(0));
  value = activate(value, activation);
  value *= Dropout{seed, threshold, keep_scale}.factor(i / width, column, width);
  y[i] = real(residual ? acc(residual[i]) + value : value);
}

// x is the activation's input, and is read only if there is an activation.
extern "C" __global__ void elementwise_backward(
    const real* dy, const real* x, real* dx, i64 size, int width,
    int activation, u64 seed, int threshold, acc keep_scale) {
  i64 i = thread_number();
  if (i >= size) return;
  acc factor = Dropout{seed, threshold, keep_scale}.factor(i / width, i % width, width);
  if (activation != NONE) factor *= slope(acc(x[i]), activation);
  dx[i] = real(factor == 0 ? acc(0) : acc(dy[i]) * factor);  // 0 even if dy is infinite
}

// The bias gradient. Neighbouring lanes read neighbouring columns: one memory transaction.
extern "C" __global__ void column_sums(const real* dy, real* sums, i64 rows, int width) {
  int column = blockIdx.x * 32 + lane();
  acc part = 0;
  if (column < width)
    for (i64 row = threadIdx.x / 32; row < rows; row += blockDim.x / 32)
      part += acc(dy[row * width + column]);
  acc total = column_total(part);
  if (column < width && threadIdx.x < 32) sums[column] = real(total);
}
