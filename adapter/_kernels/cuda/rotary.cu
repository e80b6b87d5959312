// Rotary embedding. A thread turns N pairs in each of HEADS heads, which share one load of the
// cosines and sines. Threads past the last pair copy the features that do not turn.
#include "lookup.cuh"

template <bool INTERLEAVED, int N, class T, class Angle>
DEVICE void turn(Pack<T, N> (&halves)[2], const Pack<Angle, N>& cos, const Pack<Angle, N>& sin) {
  float turned[2][N];
#pragma unroll
  for (int pair = 0; pair < N; ++pair) {
    const int first = INTERLEAVED ? 2 * pair : pair, second = first + (INTERLEAVED ? 1 : N);
    const float a = halves[first / N].get(first % N), b = halves[second / N].get(second % N);
    turned[first / N][first % N] = a * cos.get(pair) - b * sin.get(pair);
    turned[second / N][second % N] = b * cos.get(pair) + a * sin.get(pair);
  }
  halves[0] = Pack<T, N>::of(turned[0]);
  halves[1] = Pack<T, N>::of(turned[1]);
}

// The operands are [rows..., heads, features]. Unless N divides `pairs`, x and out are not aligned.
template <int THREADS, int N, int HEADS, bool INTERLEAVED, int RANK, class Out, class X, class Cos,
          class Sin, class Positions>
DEVICE void rotary(Extents<RANK> rows, int64 heads, int64 width, int64 pairs, Out out, X x, Cos cos,
                   Sin sin, Positions positions, IndexRule rule) {
  const int64 turning = (pairs + N - 1) / N, copying = (width - 2 * pairs + N - 1) / N;
  int64 row = thread_number<THREADS>();
  const int64 piece = take_digit(row, turning + copying);
  // A run of tokens goes through all heads before the next, while its angles are still in cache.
  const int64 run = smaller<int64>(rows.count(), 32), within_run = take_digit(row, run);
  const int64 first_head = take_digit(row, (heads + HEADS - 1) / HEADS) * HEADS;
  const int64 token = row * run + within_run;
  if (token >= rows.count()) return;
  const auto index = rows.unravel(token);
  const int live_heads = int(smaller<int64>(heads - first_head, HEADS));

  if (piece >= turning) {
    const int64 start = 2 * pairs + (piece - turning) * N;
    for (int head = 0; head < live_heads; ++head) {
      const auto pack = x.row(index, first_head + head).template load<N>(start, width);
      out.row(index, first_head + head).store(start, width, pack);
    }
    return;
  }

  const int64 pair = piece * N;
  const int64 starts[2] = {INTERLEAVED ? 2 * pair : pair,
                           INTERLEAVED ? 2 * pair + N : pairs + pair};
  const int64 ends[2] = {INTERLEAVED ? 2 * pairs : pairs, 2 * pairs};
  Pack<typename X::Element, N> halves[HEADS][2];
#pragma unroll
  for (int i = 0; i < 2 * HEADS; ++i) {
    const int64 end = i / 2 < live_heads ? ends[i % 2] : 0;
    halves[i / 2][i % 2] = x.row(index, first_head + i / 2).template load<N>(starts[i % 2], end);
  }

  int64 offset = 0, angles = pairs;  // A bad position reads no angles, which gives zeros.
  if constexpr (is_present<Positions>) {
    const int64 position = positions.row(index, 0).template get<int64>(0);
    if (rule.check(position)) offset = rule.offset(position);
    else angles = 0;
  }
  const auto cosines = cos.row(index, 0).moved(offset).template load<N>(pair, angles);
  const auto sines = sin.row(index, 0).moved(offset).template load<N>(pair, angles);

#pragma unroll
  for (int head = 0; head < HEADS; ++head) {
    if (head >= live_heads) break;
    turn<INTERLEAVED>(halves[head], cosines, sines);
    const auto target = out.row(index, first_head + head);
    target.store(starts[0], ends[0], halves[head][0]);
    target.store(starts[1], ends[1], halves[head][1]);
  }
}
