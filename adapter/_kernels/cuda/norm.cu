// RMS norm and softmax. A team keeps its row in registers, CHUNKS packs to a thread, so the row is
// read once. Only with OVERFLOWS is there more to a row than that, and the rest is read twice.
#include "maths.cuh"
#include "team.cuh"

template <int N, class T, class... Others>
DEVICE Pack<T, N> rounded_sum(const Pack<T, N>& first, const Others&... others) {
  if constexpr (sizeof...(Others) == 0) {
    return first;
  } else {
    float sums[N];
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = (first.get(i) + ... + others.get(i));
    return Pack<T, N>::of(sums);
  }
}

// All of a thread's packs of one operand, so that every load starts before any is needed.
template <class T, int N, int CHUNKS>
struct Held {
  Pack<T, N> chunk[CHUNKS];
};

template <int N, int CHUNKS, class Share, class Source>
DEVICE auto hold(const Share& share, const Source& source) {
  Held<typename Source::Element, N, CHUNKS> held;
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) held.chunk[c] = share.load(source, share.start(c));
  return held;
}

template <class T, int N, int CHUNKS, class... Others>
DEVICE auto sum_held(Held<T, N, CHUNKS> first, const Others&... others) {
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) first.chunk[c] = rounded_sum(first.chunk[c], others.chunk[c]...);
  return first;
}

template <int N, class Share, class Operand, class Combine>
DEVICE void combine_with(float (&values)[N], const Share& share, const Operand& operand,
                         int64 start, Combine combine) {
  if constexpr (is_present<Operand>) {
    const auto pack = share.load(operand, start);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = combine(values[i], pack.get(i));
  }
}

struct Product {
  DEVICE float operator()(float a, float b) const { return a * b; }
};

template <int THREADS, int N, int TEAM, int CHUNKS, bool OVERFLOWS, class Epilogue, int RANK,
          class Out, class Total, class Weight, class Bias, class PostResidual, class... Terms>
DEVICE void rms_norm(Extents<RANK> rows, int64 width, Out out, Total total, Weight weight,
                     Bias bias, PostResidual post_residual, float64 eps, Terms... terms) {
  using Sums = Pack<typename Out::Element, N>;
  const RowShare<THREADS, TEAM, N, RANK> share(rows, width);
  const int64 overflow = OVERFLOWS ? share.start(CHUNKS) : share.width;

  float squares = 0;
  const auto measure = [&](const Sums& sums, int64 start) {
    if constexpr (is_present<Total>) total.row(share.index).store(start, share.width, sums);
#pragma unroll
    for (int i = 0; i < N; ++i) squares += sums.get(i) * sums.get(i);
  };
  const auto held = sum_held(hold<N, CHUNKS>(share, terms)...);
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) measure(held.chunk[c], share.start(c));
#pragma unroll 1
  for (int64 start = overflow; start < share.width; start += share.STEP) {
    measure(rounded_sum(share.load(terms, start)...), start);
  }
  const float scale = 1 / sqrtf(team_reduce<TEAM>(squares, Sum()) / float(width) + float(eps));

  const auto finish = [&](const Sums& sums, int64 start) {
    float values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = sums.get(i) * scale;
    combine_with(values, share, weight, start, Product());
    combine_with(values, share, bias, start, Sum());
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Epilogue::of(&values[i]);
    combine_with(values, share, post_residual, start, Sum());
    out.row(share.index).store(start, share.width, values);
  };
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) finish(held.chunk[c], share.start(c));
#pragma unroll 1
  for (int64 start = overflow; start < share.width; start += share.STEP) {
    finish(rounded_sum(share.load(terms, start)...), start);
  }
}

// Elements past the end of the row become -inf, which no maximum or sum of exponentials notices.
template <int N, class T>
DEVICE void unpack_scores(float (&scores)[N], const Pack<T, N>& pack, int64 remaining) {
  const int live = clamp_to(remaining, N);
#pragma unroll
  for (int i = 0; i < N; ++i) scores[i] = i < live ? pack.get(i) : negative_infinity();
}

template <int THREADS, int N, int TEAM, int CHUNKS, bool OVERFLOWS, int RANK, class Out, class X>
DEVICE void softmax(Extents<RANK> rows, int64 width, Out out, X x) {
  const RowShare<THREADS, TEAM, N, RANK> share(rows, width);
  const int64 overflow = OVERFLOWS ? share.start(CHUNKS) : share.width;

  // The overflow's sum is kept relative to a running peak, so one pass gives both.
  float overflow_peak = negative_infinity(), overflow_sum = 0;
#pragma unroll 1
  for (int64 start = overflow; start < share.width; start += share.STEP) {
    float scores[N], peak = overflow_peak;
    unpack_scores(scores, share.load(x, start), share.width - start);
#pragma unroll
    for (int i = 0; i < N; ++i) peak = fmaxf(peak, scores[i]);
    const float shift = peak == negative_infinity() ? 0 : peak;
    overflow_sum *= expf(overflow_peak - shift);
#pragma unroll
    for (int i = 0; i < N; ++i) overflow_sum += expf(scores[i] - shift);
    overflow_peak = peak;
  }

  const auto held = hold<N, CHUNKS>(share, x);
  float weights[CHUNKS][N], peak = overflow_peak;
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) {
    unpack_scores(weights[c], held.chunk[c], share.width - share.start(c));
#pragma unroll
    for (int i = 0; i < N; ++i) peak = fmaxf(peak, weights[c][i]);
  }
  peak = team_reduce<TEAM>(peak, Maximum());
  float sum = OVERFLOWS ? overflow_sum * expf(overflow_peak - peak) : 0;
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += weights[c][i] = expf(weights[c][i] - peak);
  }
  const float scale = 1 / team_reduce<TEAM>(sum, Sum());

  const auto target = out.row(share.index);
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) {
#pragma unroll
    for (int i = 0; i < N; ++i) weights[c][i] *= scale;
    target.store(share.start(c), share.width, weights[c]);
  }
#pragma unroll 1
  for (int64 start = overflow; start < share.width; start += share.STEP) {
    const auto pack = share.load(x, start);
    float values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = expf(pack.get(i) - peak) * scale;
    target.store(start, share.width, values);
  }
}
