// Contractions that the vendor's libraries lack, or that they run far below the memory's speed.
#include "arrays.cuh"

// The offset of entry `number` of a group of modes, which are an array's axes from FIRST on.
template <int FIRST, int RANK, class Source>
DEVICE int64 offset_in(const Source& array, const Extents<RANK>& group, int64 number) {
  const auto index = group.unravel(number);
  int64 offset = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) offset += index.at[axis] * array.stride[FIRST + axis];
  return offset;
}

// Integers are summed as unsigned ones, which wrap.
template <class Element, class T>
DEVICE T accumulate(T sum, T term) {
  if constexpr (is_same<Element, boolean>) return sum | term;
  else return sum + term;
}

template <int COUNT>
struct Offsets {
  int64 at[COUNT];
};

// N neighbouring numbers: one alone, or 16 aligned bytes.
template <int N, class T, class Element>
DEVICE void load_run(T* values, Element* source) {
  if constexpr (N == 1) {
    values[0] = convert<T>(*source);
  } else {
    const auto pack = Row<Element, Access::whole>{source, 1}.template load<N>(0, N);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = pack.template get<T>(i);
  }
}

template <int N, class T, class Element>
DEVICE void store_run(Element* target, const T (&values)[N]) {
  if constexpr (N == 1) *target = convert<Element>(values[0]);
  else Row<Element, Access::whole>{target, 1}.store(0, N, values);
}

// A large tensor `a` times a small matrix `b`, which may differ from place to place. A thread holds
// the up to DEPTH summed elements of ITEMS places along a row, and writes all their results, so
// `a` is read once. With several ITEMS, b must not vary along the row. A complex element has two
// PARTS. The numbers of one place are read in runs of READ and written in runs of WRITTEN.
template <int THREADS, int ITEMS, int DEPTH, int WIDTH, int PARTS, int READ, int WRITTEN, class T,
          int RANK, class Out, class A, class B>
DEVICE void contract_small(Extents<RANK> rows, int64 length, int64 depth, int64 width, Out out, A a,
                           B b, Offsets<WIDTH> out_columns, Offsets<DEPTH> a_terms,
                           Offsets<DEPTH> b_terms, Offsets<WIDTH> b_columns) {
  using Element = typename A::Element;
  const int64 lanes = (length + ITEMS - 1) / ITEMS;
  int64 row = thread_number<THREADS>();
  const int64 lane = take_digit(row, lanes);
  if (row >= rows.count()) return;
  const auto index = rows.unravel(row);

  T held[ITEMS][DEPTH * PARTS] = {};
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    if (lane + item * lanes >= length) continue;
    auto* place = a.row(index).address(lane + item * lanes);
#pragma unroll
    for (int i = 0; i < DEPTH * PARTS; i += READ) {
      if (i / PARTS >= depth) continue;
      load_run<READ>(&held[item][i], place + a_terms.at[i / PARTS] + i % PARTS);
    }
  }

  const auto* matrix = b.row(index).address(lane);
#pragma unroll
  for (int first = 0; first < WIDTH * PARTS; first += WRITTEN) {
    if (first / PARTS >= width) continue;
    T sums[ITEMS][WRITTEN] = {};
#pragma unroll
    for (int i = 0; i < WRITTEN; ++i) {
      const int column = (first + i) / PARTS, part = (first + i) % PARTS;
#pragma unroll
      for (int k = 0; k < DEPTH; ++k) {
        if (k >= depth) continue;
        const auto* factor = matrix + b_columns.at[column] + b_terms.at[k];
        const T own = convert<T>(factor[part]), other = convert<T>(factor[PARTS - 1 - part]);
#pragma unroll
        for (int item = 0; item < ITEMS; ++item) {
          T& sum = sums[item][i];
          sum = accumulate<Element>(sum, held[item][k * PARTS] * own);
          if constexpr (PARTS == 2) sum += held[item][2 * k + 1] * (part ? other : -other);
        }
      }
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      if (lane + item * lanes >= length) continue;
      auto* place = out.row(index).address(lane + item * lanes);
      store_run(place + out_columns.at[first / PARTS] + first % PARTS, sums[item]);
    }
  }
}

constexpr int TILE = 64, TILE_DEPTH = 16, SIDE = 16, SHARE = TILE / SIDE;
// Terms that are summed apart before they join the total, which keeps rounding errors small.
constexpr int BLOCK_DEPTH = 256;

// One thread's part in bringing a factor `[batch..., own..., summed...]` to shared memory.
template <class Source, int BATCH, int OWN>
struct TileReader {
  const typename Source::Element* starts[SHARE];  // Null past the last row.
  int row, term;

  DEVICE TileReader(const Source& source, const Extents<BATCH>& batch, int64 matrix,
                    const Extents<OWN>& own, int64 first, bool terms_are_close) {
    row = terms_are_close ? threadIdx.x / SIDE : threadIdx.x % SIDE;
    term = terms_are_close ? threadIdx.x % SIDE : threadIdx.x / SIDE;
    const auto* start = source.data + offset_in<0>(source, batch, matrix);
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      const int64 number = first + row + i * SIDE;
      starts[i] = number < own.count() ? start + offset_in<BATCH>(source, own, number) : nullptr;
    }
  }

  template <class T, int SUMMED>
  DEVICE void read(T (&tile)[TILE_DEPTH][TILE + 1], const Source& source,
                   const Extents<SUMMED>& summed, int64 first) const {
    const bool exists = first + term < summed.count();
    const int64 offset = exists ? offset_in<BATCH + OWN>(source, summed, first + term) : 0;
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      tile[term][row + i * SIDE] = exists && starts[i] ? convert<T>(starts[i][offset]) : T(0);
    }
  }
};

// A block makes a 64 x 64 tile of out `[batch..., left..., right...]`, for any strides.
template <int THREADS, class T, int BATCH, int LEFT, int RIGHT, int SUMMED, class Out, class A,
          class B>
DEVICE void contract_tiled(Extents<BATCH> batch, Extents<LEFT> left, Extents<RIGHT> right,
                           Extents<SUMMED> summed, Out out, A a, B b, int64 a_terms_are_close,
                           int64 b_terms_are_close) {
  static_assert(THREADS == SIDE * SIDE && TILE_DEPTH == SIDE);
  using Element = typename A::Element;
  __shared__ T a_tile[TILE_DEPTH][TILE + 1];
  __shared__ T b_tile[TILE_DEPTH][TILE + 1];
  int64 matrix = blockIdx.x;
  const int64 first_column = take_digit(matrix, (right.count() + TILE - 1) / TILE) * TILE;
  const int64 first_row = take_digit(matrix, (left.count() + TILE - 1) / TILE) * TILE;
  const TileReader<A, BATCH, LEFT> a_reader(a, batch, matrix, left, first_row, a_terms_are_close);
  const TileReader<B, BATCH, RIGHT> b_reader(b, batch, matrix, right, first_column,
                                             b_terms_are_close);
  const int row = threadIdx.x / SIDE, column = threadIdx.x % SIDE;

  T sums[SHARE][SHARE] = {}, totals[SHARE][SHARE] = {};
  for (int64 first = 0; first < summed.count(); first += TILE_DEPTH) {
    a_reader.read(a_tile, a, summed, first);
    b_reader.read(b_tile, b, summed, first);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < TILE_DEPTH; ++k) {
      T across[SHARE];
#pragma unroll
      for (int j = 0; j < SHARE; ++j) across[j] = b_tile[k][column + j * SIDE];
#pragma unroll
      for (int i = 0; i < SHARE; ++i) {
        const T down = a_tile[k][row + i * SIDE];
#pragma unroll
        for (int j = 0; j < SHARE; ++j) {
          sums[i][j] = accumulate<Element>(sums[i][j], down * across[j]);
        }
      }
    }
    __syncthreads();
    if (is_real<T> && (first + TILE_DEPTH) % BLOCK_DEPTH == 0) {
#pragma unroll
      for (int i = 0; i < SHARE * SHARE; ++i) {
        totals[i / SHARE][i % SHARE] += sums[i / SHARE][i % SHARE];
        sums[i / SHARE][i % SHARE] = 0;
      }
    }
  }

  auto* start = out.data + offset_in<0>(out, batch, matrix);
#pragma unroll
  for (int j = 0; j < SHARE; ++j) {
    const int64 n = first_column + column + j * SIDE;
    if (n >= right.count()) continue;
    auto* top = start + offset_in<BATCH + LEFT>(out, right, n);
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      const int64 m = first_row + row + i * SIDE;
      if (m >= left.count()) continue;
      top[offset_in<BATCH>(out, left, m)] =
          convert<typename Out::Element>(T(totals[i][j] + sums[i][j]));
    }
  }
}
