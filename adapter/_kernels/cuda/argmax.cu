// The position of a row's first maximum, or of its first NaN.
#include "team.cuh"

template <class T>
struct Candidate {
  T value;
  int64 position;  // Negative for a thread that has seen nothing.
};

template <class T>
DEVICE Candidate<T> from_partner(Candidate<T> own, int distance) {
  return {from_partner(own.value, distance), from_partner(own.position, distance)};
}

template <class T>
DEVICE bool beats(T a, T b) {
  return a > b || (a != a && b == b);
}

struct Better {
  template <class T>
  DEVICE Candidate<T> operator()(Candidate<T> a, Candidate<T> b) const {
    const bool is_tie = !beats(a.value, b.value) && !beats(b.value, a.value);
    const bool a_is_better = is_tie ? a.position < b.position : beats(a.value, b.value);
    const bool a_wins = b.position < 0 || (a.position >= 0 && a_is_better);
    return {a_wins ? a.value : b.value, a_wins ? a.position : b.position};
  }
};

// A team searches one part of a row. The last of `rows` counts the parts.
template <int THREADS, int N, int TEAM, class Compute, int RANK, class Out, class X>
DEVICE void argmax(Extents<RANK> rows, int64 width, int64 part_width, Out out, X x) {
  const RowShare<THREADS, TEAM, N, RANK> share(rows, width);
  const int64 part = share.index.at[RANK - 1];
  const int64 end = smaller(share.width, (part + 1) * part_width);
  Candidate<Compute> best{0, -1};
#pragma unroll 2
  for (int64 start = part * part_width + share.first; start < end; start += share.STEP) {
    const auto pack = share.load(x, start);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Compute value = pack.template get<Compute>(i);
      if (start + i < end && (best.position < 0 || beats(value, best.value))) {
        best = {value, start + i};
      }
    }
  }
  best = team_reduce<TEAM>(best, Better());
  if (share.first == 0 && share.width > 0) out.row(share.index).set(0, best.position);
}

// A block picks the best of the positions that the parts of one row have found.
template <int THREADS, class Compute, int RANK, class Out, class X, class Found>
DEVICE void argmax_join(Extents<RANK> rows, int64 parts, Out out, X x, Found found) {
  const auto index = rows.unravel(blockIdx.x);
  Candidate<Compute> best{0, -1};
  for (int64 part = threadIdx.x; part < parts; part += THREADS) {
    const int64 position = found.row(index).template get<int64>(part);
    best = Better()(best, {x.row(index).template get<Compute>(position), position});
  }
  best = team_reduce<THREADS>(best, Better());
  if (threadIdx.x == 0) out.row(index).set(0, best.position);
}
