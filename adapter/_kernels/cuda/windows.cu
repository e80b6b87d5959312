// Convolution and pooling. `_core/windows.py` has the shapes. Neighbouring threads take
// neighbouring places, and every sum belongs to one thread, so its order is fixed.
#include "arrays.cuh"
#include "maths.cuh"

struct Window {
  int64 size, stride, dilation, before, after;

  DEVICE int64 position(int64 place, int64 tap) const {
    return place * stride + tap * dilation - before;
  }
};

struct Windows {
  Window deep, down, across;
};

struct Space {
  int64 depth, height, width;
};

DEVICE bool is_within(int64 position, int64 extent) { return uint64(position) < uint64(extent); }

// A thread takes all the taps of one place.
template <int THREADS, class Out, class X>
DEVICE void unfold(Extents<5> extents, Space space, Windows windows, Out out, X x) {
  if (thread_number<THREADS>() >= extents.count()) return;
  const Index<5> at = extents.unravel(thread_number<THREADS>());
  const Index<2> plane{{at.at[0], at.at[1]}};
  using T = typename X::Element;
#pragma unroll 1
  for (int64 i = 0; i < windows.deep.size; ++i) {
    const int64 z = windows.deep.position(at.at[2], i);
#pragma unroll 1
    for (int64 j = 0; j < windows.down.size; ++j) {
      const int64 y = windows.down.position(at.at[3], j);
      const int64 width = is_within(z, space.depth) && is_within(y, space.height) ? space.width : 0;
      const auto source = x.row(plane, z, y);
      T* target = out.row(plane, i, j, 0, at.at[2], at.at[3]).address(at.at[4]);
#pragma unroll 1
      for (int64 k = 0; k < windows.across.size; ++k) {
        const int64 column = windows.across.position(at.at[4], k);
        target[k * out.stride[4]] = is_within(column, width) ? *source.address(column) : T(0);
      }
    }
  }
}

// The elements around a moved tap along one axis. The second has the share `fraction`.
template <class T, class Offset>
struct Neighbours {
  static constexpr int COUNT = is_present<Offset> ? 2 : 1;
  int64 low;
  T fraction = 0;

  DEVICE Neighbours(int64 position, const Offset& offsets, const Index<7>& row, int64 column)
      : low(position) {
    if constexpr (is_present<Offset>) {
      const T far = T(1ll << 60), given = offsets.row(row).template get<T>(column);
      const T offset = maths::absolute(given) > far ? far : given, whole = maths::floor(offset);
      low += convert<int64>(whole);
      fraction = offset - whole;
    }
  }

  DEVICE T share(int side) const { return side ? fraction : 1 - fraction; }
};

// A thread takes one tap of one place, in up to CHANNELS channels. They are counted on axis 2.
template <int THREADS, int CHANNELS, class Out, class X, class Deep, class Down, class Across,
          class Mask>
DEVICE void sample(Extents<9> extents, int64 channels, Space space, Windows windows, Out out, X x,
                   Deep deep_offsets, Down down_offsets, Across across_offsets, Mask mask) {
  if (thread_number<THREADS>() >= extents.count()) return;
  using T = typename Out::Element;
  const Index<9> index = extents.unravel(thread_number<THREADS>());
  const int64* at = index.at;
  const Index<2> group{{at[0], at[1]}};
  const Index<7> row{{at[0], at[1], at[3], at[4], at[5], at[6], at[7]}};
  const Neighbours<T, Deep> deep(windows.deep.position(at[6], at[3]), deep_offsets, row, at[8]);
  const Neighbours<T, Down> down(windows.down.position(at[7], at[4]), down_offsets, row, at[8]);
  const Neighbours<T, Across> across(windows.across.position(at[8], at[5]), across_offsets, row,
                                     at[8]);
  T factor = 1;
  if constexpr (is_present<Mask>) factor = mask.row(row).template get<T>(at[8]);
  for (int64 c = at[2] * CHANNELS; c < smaller((at[2] + 1) * CHANNELS, channels); ++c) {
    T total = 0;
#pragma unroll
    for (int corner = 0; corner < deep.COUNT * down.COUNT * 2; ++corner) {
      const int i = corner / 2 / down.COUNT, j = corner / 2 % down.COUNT, k = corner % 2;
      const int64 z = deep.low + i, y = down.low + j, column = across.low + k;
      const T share = deep.share(i) * down.share(j) * across.share(k);
      const bool is_inside =
          is_within(z, space.depth) && is_within(y, space.height) && is_within(column, space.width);
      if (is_inside && share != 0) total += share * x.row(group, c, z, y).template get<T>(column);
    }
    out.row(group, c, at[3], at[4], at[5], at[6], at[7]).set(at[8], total * factor);
  }
}

// Calls `visit(tap, place)` for each tap that lies at `position`.
template <class Visit>
DEVICE void for_taps_at(const Window& window, int64 position, int64 places, Visit visit) {
  // Trying every tap would make a long or widely strided kernel quadratic.
  int64 highest = position - window.position(0, 0);
  int64 tap = larger<int64>(position - window.position(places - 1, 0), 0), step = 1;
  if (highest < 0) return;
  if (window.dilation == 1) {
    tap = larger(tap, take_digit(highest, window.stride));
    step = window.stride;
  } else {
    take_digit(tap, window.dilation);
  }
#pragma unroll 1
  for (; tap < window.size; tap += step) {
    int64 place = position - window.position(0, tap);
    if (place < 0) break;
    if (take_digit(place, window.stride) == 0 && place < places) visit(tap, place);
  }
}

template <int THREADS, class T, class Epilogue, class Out, class Columns, class Weight, class Bias>
DEVICE void fold(Extents<6> extents, Space places, Windows windows, Out out, Columns columns,
                 Weight weight, Bias bias) {
  if (thread_number<THREADS>() >= extents.count()) return;
  const Index<6> index = extents.unravel(thread_number<THREADS>());
  const int64* at = index.at;
  const Index<3> plane{{at[0], at[1], at[2]}};
  T total = 0;
  for_taps_at(windows.deep, at[3], places.depth, [&](int64 i, int64 z) {
    for_taps_at(windows.down, at[4], places.height, [&](int64 j, int64 y) {
      for_taps_at(windows.across, at[5], places.width, [&](int64 k, int64 column) {
        T term = columns.row(plane, i, j, k, z, y).template get<T>(column);
        if constexpr (is_present<Weight>) term *= weight.row(Index<2>{{at[1], at[2]}}, i, j).get(k);
        total = maths::add(total, term);
      });
    });
  });
  if constexpr (is_present<Bias>) total += bias.row(Index<1>{{at[1]}}).template get<T>(at[2]);
  out.row(plane, at[3], at[4]).set(at[5], Epilogue::of(&total));
}

// Groups of one channel. A thread takes N places of a row, which the last extent counts in Ns.
template <int THREADS, int N, class Epilogue, class Out, class X, class Weight, class Bias>
DEVICE void convolve_depthwise(Extents<6> extents, int64 places, Space space, Windows windows,
                               Out out, X x, Weight weight, Bias bias) {
  if (thread_number<THREADS>() >= extents.count()) return;
  const Index<6> index = extents.unravel(thread_number<THREADS>());
  const int64* at = index.at;
  const Index<2> plane{{at[0], at[1]}}, filter{{at[1], at[2]}};
  float totals[N] = {};
#pragma unroll 1
  for (int64 i = 0; i < windows.deep.size; ++i) {
    const int64 z = windows.deep.position(at[3], i);
#pragma unroll 1
    for (int64 j = 0; j < windows.down.size; ++j) {
      const int64 y = windows.down.position(at[4], j);
      const int64 width = is_within(z, space.depth) && is_within(y, space.height) ? space.width : 0;
      const auto row = x.row(plane, z, y);
      const auto factors = weight.row(filter, i, j);
      for (int64 k = 0; k < windows.across.size; ++k) {
        const float factor = factors.get(k);
#pragma unroll
        for (int n = 0; n < N; ++n) {
          const int64 column = windows.across.position(at[5] * N + n, k);
          totals[n] = fmaf(factor, is_within(column, width) ? row.get(column) : 0.0f, totals[n]);
        }
      }
    }
  }
  const auto target = out.row(plane, at[2], at[3], at[4]);
#pragma unroll
  for (int n = 0; n < N; ++n) {
    if constexpr (is_present<Bias>) totals[n] += bias.row(Index<1>{{at[1]}}).get(at[2]);
    if (at[5] * N + n < places) target.set(at[5] * N + n, Epilogue::of(totals + n));
  }
}

// The part of one window that lies within an axis, and how many taps a mean counts there.
struct Cell {
  int64 first, stop, step, counted;

  DEVICE Cell(const Window& window, int64 place, int64 places, int64 extent, bool counts_padding)
      : step(window.dilation) {
    if (window.size == 0) {
      first = place * extent;
      stop = first + extent + places - 1;
      take_digit(first, places);
      take_digit(stop, places);
      counted = stop - first;
      return;
    }
    first = window.position(place, 0);
    stop = smaller(window.position(place, window.size - 1) + 1, extent);
    counted = smaller(first + window.size, extent + window.after) - first;
    while (first < 0) first += step;
    if (!counts_padding) counted = stop - first;
  }
};

template <int THREADS, class T, bool IS_MEAN, class Out, class X, class Indices>
DEVICE void pool(Extents<5> extents, Space space, Windows windows, Out out, X x, Indices indices,
                 int64 counts_padding, int64 divisor, float64 initial) {
  if (thread_number<THREADS>() >= extents.count()) return;
  const Index<5> index = extents.unravel(thread_number<THREADS>());
  const int64* at = index.at;
  const Index<2> plane{{at[0], at[1]}};
  const Cell deep(windows.deep, at[2], extents.size[2], space.depth, counts_padding);
  const Cell down(windows.down, at[3], extents.size[3], space.height, counts_padding);
  const Cell across(windows.across, at[4], extents.size[4], space.width, counts_padding);
  T total = convert<T>(initial);
  int64 found = (deep.first * space.height + down.first) * space.width + across.first;
  for (int64 z = deep.first; z < deep.stop; z += deep.step) {
    for (int64 y = down.first; y < down.stop; y += down.step) {
      const auto row = x.row(plane, z, y);
      for (int64 column = across.first; column < across.stop; column += across.step) {
        const T value = row.template get<T>(column);
        if (IS_MEAN) {
          total = maths::add(total, value);
        } else if (value > total || value != value) {
          total = value;
          found = (z * space.height + y) * space.width + column;
        }
      }
    }
  }
  if constexpr (IS_MEAN) {
    const T count = T(divisor ? divisor : deep.counted * down.counted * across.counted);
    if constexpr (is_real<T>) total /= count;
    else total = maths::quotient(total, count);
  }
  out.row(plane, at[2], at[3]).set(at[4], total);
  if constexpr (is_present<Indices>) indices.row(plane, at[2], at[3]).set(at[4], found);
}
