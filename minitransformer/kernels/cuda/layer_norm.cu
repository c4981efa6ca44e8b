// LayerNorm. nn/rules.py derives the pullback. One warp for each row, its lanes striding along.

extern "C" __global__ void layer_norm_forward(
    const real* x, const real* weight, const real* bias, real* y, acc* means,
    acc* inverse_sigmas, i64 rows, int width, acc eps) {
  i64 row = warp_number();
  if (row >= rows) return;
  x += row * width;
  y += row * width;

  // Two passes: the one-pass E[x^2] - E[x]^2 cancels badly when the mean is large.
  acc sum = 0, squares = 0;
  for (int i = lane(); i < width; i += 32) sum += acc(x[i]);
  acc mean = warp_sum(sum) / width;
  for (int i = lane(); i < width; i += 32) squares += (acc(x[i]) - mean) * (acc(x[i]) - mean);
  acc inverse_sigma = 1 / sqrt(warp_sum(squares) / width + eps);

  for (int i = lane(); i < width; i += 32)
    y[i] = real((acc(x[i]) - mean) * inverse_sigma * acc(weight[i]) + acc(bias[i]));
  if (lane() == 0) {
    means[row] = mean;
    inverse_sigmas[row] = inverse_sigma;
  }
}

// dx = (dn - mean(dn) - n * mean(dn * n)) / sigma, where dn = dy * weight.
extern "C" __global__ void layer_norm_backward_input(
    const real* dy, const real* x, const real* weight, const acc* means,
    const acc* inverse_sigmas, real* dx, i64 rows, int width) {
  i64 row = warp_number();
  if (row >= rows) return;
  dy += row * width;
  x += row * width;
  dx += row * width;
  acc mean = means[row], inverse_sigma = inverse_sigmas[row];

  acc sum_dn = 0, sum_dn_n = 0;
  for (int i = lane(); i < width; i += 32) {
    acc dn = acc(dy[i]) * acc(weight[i]), n = (acc(x[i]) - mean) * inverse_sigma;
    sum_dn += dn;
    sum_dn_n += dn * n;
  }
  acc mean_dn = warp_sum(sum_dn) / width, mean_dn_n = warp_sum(sum_dn_n) / width;
  for (int i = lane(); i < width; i += 32) {
    acc dn = acc(dy[i]) * acc(weight[i]), n = (acc(x[i]) - mean) * inverse_sigma;
    dx[i] = real((dn - mean_dn - n * mean_dn_n) * inverse_sigma);
  }
}

// These two sum down the columns, so they get a kernel of their own and need no atomics.
extern "C" __global__ void layer_norm_backward_weights(
    const real* dy, const real* x, const acc* means, const acc* inverse_sigmas,
    real* dweight, real* dbias, i64 rows, int width) {
  int column = blockIdx.x * 32 + lane();
  acc for_weight = 0, for_bias = 0;
  if (column < width)
    for (i64 row = threadIdx.x / 32; row < rows; row += blockDim.x / 32) {
      acc grad = acc(dy[row * width + column]);
      for_weight += grad * (acc(x[row * width + column]) - means[row]) * inverse_sigmas[row];
      for_bias += grad;
    }
  for_weight = column_total(for_weight);
  for_bias = column_total(for_bias);
  if (column < width && threadIdx.x < 32) {
    dweight[column] = real(for_weight);
    dbias[column] = real(for_bias);
  }
}
