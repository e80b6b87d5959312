// Reductions. Inputs have the axes (kept, reduced, row), and results (part, kept, row).
//
// A team of threads is 2^wide_bits packs wide and 2^deep_bits rows deep. In each *step* it reads a
// tile of UNROLL times that. The shape is an argument, so one kernel serves every size. States
// combine in a fixed order, so results repeat bit for bit.
#include "folds.cuh"

struct Sharing {
  int64 wide_bits, deep_bits;
  int64 tiles;  // In a row.
  int64 parts, part_steps;
};

// Combines the states of the threads that lie multiples of `near` apart in a team of `size`, for
// the first of them. The whole block must call it.
template <int THREADS, class S>
DEVICE S gathered(S state, int near, int size) {
  for (int distance = near; distance < smaller(size, 32); distance *= 2) {
    state = state.with(state.of_partner(distance));
  }
  const int far = larger(near, 32);
  if (size > far) {
    __shared__ S of_thread[THREADS];
    __syncthreads();
    of_thread[threadIdx.x] = state;
    __syncthreads();
    if (int(threadIdx.x & (size - 1)) < near) {
      for (int other = far; other < size; other += far) {
        state = state.with(of_thread[threadIdx.x + other]);
      }
    }
  }
  return state;
}

// With no TERMS, the inputs hold states.
template <class S, int TERMS, class FirstTerm, class SecondTerm, class... Loaded>
DEVICE S element(int i, int64 position, const Loaded&... loaded) {
  if constexpr (TERMS == 0) {
    return S::of(i, position, loaded...);
  } else {
    const typename S::Compute operands[] = {loaded.template get<typename S::Compute>(i)...};
    return {FirstTerm::of(operands), TERMS == 2 ? SecondTerm::of(operands) : 0};
  }
}

// Each of `states` takes in its share of the N elements at every place.
template <int N, int TERMS, class FirstTerm, class SecondTerm, class S, int STATES, int RANK,
          int UNROLL, class Positions, class... Batches>
DEVICE void absorb(S (&states)[STATES], const Place<RANK> (&places)[UNROLL],
                   const Positions& positions, const Batches&... batches) {
  constexpr int SHARE = N / STATES;
  // This step's own sums, so that the running ones are rounded once a step.
  S step[STATES];
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    int64 position = 0, stride = 0;
    if constexpr (is_present<Positions>) {
      stride = positions.size[RANK];
      position = places[u].start * stride;
#pragma unroll
      for (int a = 0; a < RANK; ++a) position += places[u].index.at[a] * positions.size[a];
    }
#pragma unroll
    for (int s = 0; s < STATES; ++s) {
      S own = S::identity();
#pragma unroll
      for (int i = s * SHARE; i < (s + 1) * SHARE; ++i) {
        const S next =
            element<S, TERMS, FirstTerm, SecondTerm>(i, position + i * stride, batches.at[u]...);
        const S both = is_present<Positions> ? own.then(next) : own.with(next);
        own = S::choose(i < places[u].live, i == s * SHARE ? next : both, own);
      }
      step[s] = u ? step[s].with(own) : own;
    }
  }
#pragma unroll
  for (int s = 0; s < STATES; ++s) states[s] = states[s].with(step[s]);
}

// ACROSS means that the row is kept: a thread then has N outputs, each of GROUP neighbours in
// every row. Otherwise the row is reduced too, and a team has one output. A TALL tile is UNROLL
// teams deep, and any other that many wide.
template <int THREADS, int N, int UNROLL, bool TALL, bool ACROSS, int GROUP, int FOLD, int TERMS,
          class Compute, class FirstTerm, class SecondTerm, class Finish, int KEPT, int REDUCED,
          class Out, class Second, class Positions, class... Inputs>
DEVICE void reduce(const Extents<KEPT>& kept, const Extents<REDUCED>& reduced, int64 width,
                   const Sharing& sharing, int64 count, const Out& out, const Second& second,
                   const Positions& positions, const Inputs&... inputs) {
  using S = State<FOLD, Compute>;
  constexpr int STATES = ACROSS ? N : 1;
  const int wide_bits = int(sharing.wide_bits), deep_bits = int(sharing.deep_bits);
  const int team_size = 1 << (wide_bits + deep_bits), member = threadIdx.x & (team_size - 1);
  const int own_pack = member & ((1 << wide_bits) - 1), own_row = member >> wide_bits;

  int64 part = thread_number<THREADS>() >> (wide_bits + deep_bits);
  int64 tile = ACROSS ? take_digit(part, sharing.tiles) : 0;
  const Index<KEPT> index = kept.unravel(take_digit(part, kept.count()));
  // Threads past the last part read nothing, but still take part in `gathered`.
  const bool exists = part < sharing.parts;
  const int64 rows = exists ? reduced.count() : 0;
  int64 layer = part * sharing.part_steps;
  if constexpr (!ACROSS) tile = take_digit(layer, sharing.tiles);

  S states[STATES];
#pragma unroll
  for (int s = 0; s < STATES; ++s) states[s] = S::identity();
  const int rows_apart = TALL ? 1 << deep_bits : 0, columns_apart = TALL ? 0 : N << wide_bits;
  const int tile_rows = (TALL ? UNROLL : 1) << deep_bits;
  const int tile_columns = (TALL ? N : N * UNROLL) << wide_bits;
  int64 row = layer * tile_rows + own_row, start = tile * tile_columns + own_pack * N;
#pragma unroll 1
  for (int64 left = sharing.part_steps; left > 0; --left) {
    // Within a tile, 32 bits will do.
    const int rows_left = clamp_to(rows - row, tile_rows);
    const int columns_left = clamp_to(width - start, tile_columns);
    Place<KEPT + REDUCED> places[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const int columns = u * rows_apart < rows_left ? columns_left - u * columns_apart : 0;
      places[u] = {joined(index, reduced.unravel(row + u * rows_apart)),
                   (start + u * columns_apart) * GROUP, live_of<N, Inputs...>(columns) * GROUP};
    }
    if (ACROSS || ++tile == sharing.tiles) {
      row += tile_rows;
      if constexpr (!ACROSS) tile = 0, start = own_pack * N;
    } else {
      start += tile_columns;
    }
    absorb<N * GROUP, TERMS, FirstTerm, SecondTerm>(states, places, positions,
                                                    fetch_all<N * GROUP>(inputs, places)...);
  }

  const int near = ACROSS ? 1 << wide_bits : 1;
  if (near < team_size) {
#pragma unroll
    for (int s = 0; s < STATES; ++s) states[s] = gathered<THREADS>(states[s], near, team_size);
  }
  if (!exists || member >= near) return;
  if constexpr (!S::SEARCHES) {
#pragma unroll
    for (int s = 0; s < STATES; ++s) {
      const Compute operands[] = {states[s].first, Compute(count), states[s].second};
      states[s].first = Finish::of(operands);
    }
  }
  const int live = ACROSS ? clamp_to(width - start, N) : 1;
  const Place<KEPT + 1> place{joined(Index<1>{{part}}, index), ACROSS ? start : 0, live};
  deposit(out, second, place, states);
}
