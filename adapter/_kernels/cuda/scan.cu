// Scans. A long axis is cut into parts, and the carries have the state at the end of each part.
#include "folds.cuh"

template <class S, int N, int RANK, class Firsts, class Seconds>
DEVICE void read_carries(S (&states)[N], const Firsts& firsts, const Seconds& seconds,
                         const Place<RANK>& place) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    states[i] = S::identity();
    if constexpr (is_present<Firsts>) {
      if (i < place.live) {
        states[i].first = firsts.row(place.index).template get<typename S::First>(place.start + i);
        if constexpr (S::IS_PAIR) {
          const auto row = seconds.row(place.index);
          states[i].second = row.template get<typename S::Compute>(place.start + i);
        }
      }
    }
  }
}

template <class S>
struct TeamScan {
  S before, total;
};

// The fold of the earlier members of a team of `size`, and of all. The whole block must call it.
template <int THREADS, class S>
DEVICE TeamScan<S> team_scan(S own, int size) {
  S before = S::identity(), total = own;
  for (int distance = 1; distance < smaller(size, 32); distance *= 2) {
    const S other = total.of_partner(distance);
    const bool is_later = threadIdx.x & distance;
    before = S::choose(is_later, other.with(before), before);
    total = S::choose(is_later, other, total).with(S::choose(is_later, total, other));
  }
  if (size > 32) {
    __shared__ S of_warp[THREADS / 32];
    const int own_warp = threadIdx.x / 32, first = own_warp & -(size / 32);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[own_warp] = total;
    __syncthreads();
    total = S::identity();
    for (int warp = first; warp < first + size / 32; ++warp) {
      before = S::choose(warp == own_warp, total.with(before), before);
      total = total.with(of_warp[warp]);
    }
  }
  return {before, total};
}

template <class S, int N, int RANK, class... Loaded>
DEVICE void scan_pack(S (&states)[N], const Place<RANK>& place, const Loaded&... loaded) {
  S own = S::identity();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const S next = S::of(i, place.start + i, loaded...);
    states[i] = own = S::choose(i < place.live, i ? own.with(next) : next, own);
  }
}

// Arrays have the axes (kept, scanned). A team of 2^team_bits threads takes one part of a row.
template <int THREADS, int N, int FOLD, class Compute, int KEPT, class Out, class Second,
          class Firsts, class Seconds, class... Inputs>
DEVICE void scan_along(const Extents<KEPT>& kept, int64 length, int64 parts, int64 part_length,
                       int64 team_bits, const Out& out, const Second& second, const Firsts& firsts,
                       const Seconds& seconds, const Inputs&... inputs) {
  using S = State<FOLD, Compute>;
  const int size = 1 << team_bits, member = threadIdx.x & (size - 1);
  int64 row = thread_number<THREADS>() >> team_bits;
  const int64 part = take_digit(row, parts);
  const bool exists = row < kept.count();
  const Index<KEPT> index = kept.unravel(exists ? row : 0);
  const int64 end = exists ? smaller(length, (part + 1) * part_length) : 0;
  S carry[1];
  read_carries(carry, firsts, seconds, Place<KEPT>{index, part - 1, part > 0});
#pragma unroll 1
  for (int64 done = 0; done < part_length; done += size * N) {
    const int64 start = part * part_length + done + member * N;
    const Place<KEPT> place{index, start, live_of<N, Inputs...>(clamp_to(end - start, N))};
    S states[N];
    scan_pack(states, place, fetch<N>(inputs, place)...);
    const TeamScan<S> team = team_scan<THREADS>(states[N - 1], size);
    const S before = carry[0].with(team.before);
    carry[0] = carry[0].with(team.total);
#pragma unroll
    for (int i = 0; i < N; ++i) states[i] = before.with(states[i]);
    deposit(out, second, place, states);
  }
}

template <class S, int N, int RANK, int UNROLL, class Out, class Second, class... Batches>
DEVICE void scan_rows(S (&states)[N], const Place<RANK> (&places)[UNROLL], const Out& out,
                      const Second& second, const Batches&... batches) {
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      states[i] = states[i].with(S::of(i, places[u].index.at[RANK - 1], batches.at[u]...));
    }
    deposit(out, second, places[u], states);
  }
}

// Arrays have the axes (kept, scanned, row). A thread takes N columns through one part.
template <int THREADS, int N, int UNROLL, int FOLD, class Compute, int KEPT, class Out,
          class Second, class Firsts, class Seconds, class... Inputs>
DEVICE void scan_across(const Extents<KEPT>& kept, int64 length, int64 parts, int64 part_length,
                        int64 width, const Out& out, const Second& second, const Firsts& firsts,
                        const Seconds& seconds, const Inputs&... inputs) {
  int64 number = thread_number<THREADS>();
  const int64 start = take_digit(number, (width + N - 1) / N) * N;
  const int64 part = take_digit(number, parts);
  if (number >= kept.count()) return;
  const Index<KEPT> index = kept.unravel(number);
  const int64 end = smaller(length, (part + 1) * part_length);
  const int live = clamp_to(width - start, N);
  State<FOLD, Compute> states[N];
  const Place<KEPT + 1> previous{joined(index, Index<1>{{part - 1}}), start, part ? live : 0};
  read_carries(states, firsts, seconds, previous);
#pragma unroll 1
  for (int64 row = part * part_length; row < end; row += UNROLL) {
    Place<KEPT + 1> places[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      places[u] = {joined(index, Index<1>{{row + u}}), start, row + u < end ? live : 0};
    }
    scan_rows(states, places, out, second, fetch_all<N>(inputs, places)...);
  }
}
