// All of attention in one kernel, and its pullback in two. nn/rules.py derives them.
//
// One warp takes one query. It meets the keys 32 at a time, a key to each lane, and keeps a
// running softmax. No score is ever stored, so memory is linear in length, and backward
// recomputes each weight from two numbers a query. Keys outside the band are never visited.
//
// Arrays are (batch, length, features), with each head's features side by side. A stride is
// the distance between two tokens, so Q, K and V may be parts of one packed array.

#define PROBLEM_PARAMETERS \
    const real* q, const real* k, const real* v, int q_stride, int k_stride, int v_stride, \
    int batch, int heads, int queries, int keys, int d_k, int d_v, int before, int after, \
    const bool* allowed, const acc* added, i64 by_batch, i64 by_head, i64 by_query, i64 by_key, \
    u64 seed, int threshold, acc keep_scale

#define PROBLEM_VALUES \
    q, k, v, q_stride, k_stride, v_stride, batch, heads, queries, keys, d_k, d_v, before, after, \
    allowed, added, by_batch, by_head, by_query, by_key, {seed, threshold, keep_scale}

constexpr int SLOTS = 4;  // features that each lane holds, so a head has at most 128

__device__ inline acc dot(const real* a, const real* b, int size) {
  acc sum = 0;
  for (int d = 0; d < size; d++) sum += acc(a[d]) * acc(b[d]);
  return sum;
}

// One head of one sentence, and the query or key that this warp owns.
struct Problem {
  const real *q, *k, *v;
  int q_stride, k_stride, v_stride, batch, heads, queries, keys, d_k, d_v, before, after;
  const bool* allowed;
  const acc* added;
  i64 by_batch, by_head, by_query, by_key;  // the mask's strides: 0 where it broadcasts
  Dropout dropout;
  i64 b, h;
  int own;

  __device__ bool assign(int length) {
    own = warp_number() % length;
    h = warp_number() / length % heads;
    b = warp_number() / length / heads;
    return b < batch;
  }

  __device__ i64 q_at(int i) const { return (b * queries + i) * q_stride + h * d_k; }
  __device__ i64 k_at(int j) const { return (b * keys + j) * k_stride + h * d_k; }
  __device__ i64 v_at(int j) const { return (b * keys + j) * v_stride + h * d_v; }
  __device__ i64 out_at(int i) const { return ((b * queries + i) * heads + h) * d_v; }
  __device__ i64 row(int i) const { return (b * heads + h) * queries + i; }
  __device__ acc scale() const { return 1 / sqrt(acc(d_k)); }
  __device__ acc kept(int i, int j) const { return dropout.factor(row(i), j, keys); }

  __device__ acc score(int i, int j) const {
    i64 place = b * by_batch + h * by_head + i * by_query + j * by_key;
    if (allowed && !allowed[place]) return MINUS_INFINITY;
    return dot(q + q_at(i), k + k_at(j), d_k) * scale() + (added ? added[place] : acc(0));
  }
};

// A vector spread over a warp: lane l holds features l, l + 32, and so on.
struct Spread {
  acc slot[SLOTS] = {};

  // Adds weight_t * rows[t] for each t < count, where weight_t is the weight of lane t.
  __device__ void add(acc weight, const real* rows, int stride, int count, int size) {
    for (int t = 0; t < count; t++) {
      acc weight_t = __shfl_sync(ALL_LANES, weight, t);
      for (int s = 0; s < SLOTS; s++)
        if (lane() + 32 * s < size) slot[s] += weight_t * acc(rows[i64(t) * stride + lane() + 32 * s]);
    }
  }

  __device__ void multiply(acc factor) {
    for (int s = 0; s < SLOTS; s++) slot[s] *= factor;
  }

  __device__ void store(real* to, int size) const {
    for (int s = 0; s < SLOTS; s++)
      if (lane() + 32 * s < size) to[lane() + 32 * s] = real(slot[s]);
  }
};

extern "C" __global__ void attention_forward(PROBLEM_PARAMETERS, real* out, acc* tops, acc* sums) {
  Problem p{PROBLEM_VALUES};
  if (!p.assign(queries)) return;
  int i = p.own, stop = min(keys, i + after + 1);

  Spread total;
  acc top = MINUS_INFINITY, shift = 0, sum = 0;
  for (int first = max(0, i - before); first < stop; first += 32) {
    int j = first + lane();
    acc score = j < stop ? p.score(i, j) : MINUS_INFINITY;
    acc new_top = fmax(top, warp_max(score));
    shift = new_top == MINUS_INFINITY ? acc(0) : new_top;  // no key seen yet
    acc weight = exp(score - shift), shrink = exp(top - shift);  // a new top shrinks the old sums
    top = new_top;
    sum = sum * shrink + warp_sum(weight);
    total.multiply(shrink);
    total.add(weight * p.kept(i, j), v + p.v_at(first), v_stride, min(32, stop - first), d_v);
  }
  if (sum == 0) sum = 1;  // a query that sees no key gives zeros
  total.multiply(1 / sum);
  total.store(out + p.out_at(i), d_v);
  if (lane() == 0) {
    tops[p.row(i)] = shift;
    sums[p.row(i)] = sum;
  }
}

// dS = P * (dP - delta), where delta = sum(P * dP), which equals dO . O. Then dQ = dS K.
extern "C" __global__ void attention_backward_queries(
    PROBLEM_PARAMETERS, const real* out, const real* dout, const acc* tops, const acc* sums,
    acc* deltas, real* dq) {
  Problem p{PROBLEM_VALUES};
  if (!p.assign(queries)) return;
  int i = p.own, stop = min(keys, i + after + 1);
  acc delta = dot(dout + p.out_at(i), out + p.out_at(i), d_v);
  if (lane() == 0) deltas[p.row(i)] = delta;

  Spread total;
  for (int first = max(0, i - before); first < stop; first += 32) {
    int j = first + lane();
    acc ds = 0;
    if (j < stop) {
      acc weight = exp(p.score(i, j) - tops[p.row(i)]) / sums[p.row(i)];
      ds = weight * (dot(dout + p.out_at(i), v + p.v_at(j), d_v) * p.kept(i, j) - delta);
    }
    total.add(ds * p.scale(), k + p.k_at(first), k_stride, min(32, stop - first), d_k);
  }
  total.store(dq + p.q_at(i), d_k);
}

// The same from a key's side, so that no two warps write one element: dK = dS' Q, dV = P' dO.
extern "C" __global__ void attention_backward_keys(
    PROBLEM_PARAMETERS, const real* dout, const acc* tops, const acc* sums, const acc* deltas,
    real* dk, real* dv) {
  Problem p{PROBLEM_VALUES};
  if (!p.assign(keys)) return;
  int j = p.own, stop = min(queries, j + before + 1);

  Spread for_key, for_value;
  for (int first = max(0, j - after); first < stop; first += 32) {
    int i = first + lane(), count = min(32, stop - first);
    acc dropped = 0, ds = 0;
    if (i < stop) {
      acc weight = exp(p.score(i, j) - tops[p.row(i)]) / sums[p.row(i)];
      dropped = weight * p.kept(i, j);
      ds = dropped * dot(dout + p.out_at(i), v + p.v_at(j), d_v) - weight * deltas[p.row(i)];
    }
    for_key.add(ds * p.scale(), q + p.q_at(first), q_stride, count, d_k);
    for_value.add(dropped, dout + p.out_at(first), heads * d_v, count, d_v);
  }
  for_key.store(dk + p.k_at(j), d_k);
  for_value.store(dv + p.v_at(j), d_v);
}
