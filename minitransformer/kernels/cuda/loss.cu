// The label-smoothed KL loss. One block for each token, its threads striding the vocabulary.
// The target t is `right` at the token's id, 0 at pad_id, and `wrong` everywhere else.

__device__ inline acc target(int column, i64 id, i64 pad_id, acc right, acc wrong) {
  return column == id ? right : column == pad_id ? acc(0) : wrong;
}

// With z = logits - their maximum, the loss is log(sum(exp(z))) - t.z - entropy.
extern "C" __global__ void kl_forward(
    const real* logits, const i64* ids, acc* losses, acc* tops, acc* sums, int size,
    i64 pad_id, acc right, acc wrong, acc entropy, acc share) {
  i64 row = blockIdx.x, id = ids[row];
  logits += row * size;

  acc top = MINUS_INFINITY;
  for (int i = threadIdx.x; i < size; i += blockDim.x) top = fmax(top, acc(logits[i]));
  top = block_max(top);

  acc sum = 0, t_dot_z = 0;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    acc z = acc(logits[i]) - top, t = target(i, id, pad_id, right, wrong);
    sum += exp(z);
    if (t > 0) t_dot_z += t * z;
  }
  sum = block_sum(sum);
  t_dot_z = block_sum(t_dot_z);

  if (threadIdx.x == 0) {
    tops[row] = top;
    sums[row] = sum;
    losses[row] = id == pad_id ? acc(0) : (log(sum) - t_dot_z - entropy) * share;
  }
}

// dlogits = p - t. The upstream gradient is read on the device, so the host never waits.
extern "C" __global__ void kl_backward(
    const acc* upstream, const real* logits, const i64* ids, const acc* tops, const acc* sums,
    real* dlogits, int size, i64 pad_id, acc right, acc wrong, acc share) {
  i64 row = blockIdx.x, id = ids[row];
  acc scale = *upstream * share;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    acc p = exp(acc(logits[row * size + i]) - tops[row]) / sums[row];
    acc t = target(i, id, pad_id, right, wrong);
    dlogits[row * size + i] = real(id == pad_id ? acc(0) : (p - t) * scale);
  }
}
