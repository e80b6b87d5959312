// The running state of a reduction or a scan: one number or two, and how states combine.
#pragma once
#include "maths.cuh"
#include "team.cuh"

// `_core/folding.py` has the same list.
enum Fold {
  SUM, PRODUCT, MAX, MIN, TWO_SUMS, MIN_AND_MAX, COMPLEX_PRODUCT,
  FIRST_MAX, FIRST_MIN, LAST_MAX, LAST_MIN,
};

template <bool CONDITION, class IfTrue, class IfFalse>
struct Either {
  using Type = IfFalse;
};
template <class IfTrue, class IfFalse>
struct Either<true, IfTrue, IfFalse> {
  using Type = IfTrue;
};

// The value that every other one beats, or equals.
template <bool SEEKS_LEAST, class T>
DEVICE T worst() {
  if constexpr (is_real<T>) {
    return T(SEEKS_LEAST ? -negative_infinity() : negative_infinity());
  } else {
    constexpr T highest = T(~0ull >> (64 - 8 * sizeof(T) + !is_same<T, uint64>));
    return SEEKS_LEAST ? highest : T(~highest);
  }
}

// NaN beats every number.
template <bool SEEKS_LEAST, class T>
DEVICE bool beats(T a, T b) {
  return !(SEEKS_LEAST ? a >= b : a <= b) & (b == b);
}

template <bool SEEKS_LEAST, class T>
DEVICE T extreme(T a, T b) {
  return beats<SEEKS_LEAST>(b, a) ? b : a;
}

// A fold of one number leaves `second` alone, and so the compiler drops it.
template <int FOLD, class T>
struct State {
  using Compute = T;
  static constexpr bool IS_PAIR = FOLD >= TWO_SUMS, SEARCHES = FOLD >= FIRST_MAX;
  static constexpr bool KEEPS_LAST = FOLD >= LAST_MAX;
  static constexpr bool SEEKS_LEAST = FOLD == MIN || FOLD == FIRST_MIN || FOLD == LAST_MIN;
  using First = typename Either<SEARCHES, int64, T>::Type;
  First first;
  T second;

  static DEVICE State identity() {
    if constexpr (SEARCHES) return {worst<!KEEPS_LAST, int64>(), worst<SEEKS_LEAST, T>()};
    else if constexpr (FOLD == MIN_AND_MAX) return {worst<true, T>(), worst<false, T>()};
    else if constexpr (FOLD == MAX || FOLD == MIN) return {worst<SEEKS_LEAST, T>(), 0};
    else return {T(FOLD == PRODUCT || FOLD == COMPLEX_PRODUCT), 0};
  }

  static DEVICE State choose(bool condition, State a, State b) {
    return {condition ? a.first : b.first, condition ? a.second : b.second};
  }

  DEVICE State with(State b) const {
    if constexpr (FOLD == SUM) {
      return {maths::add(first, b.first), 0};
    } else if constexpr (FOLD == PRODUCT) {
      return {maths::multiply(first, b.first), 0};
    } else if constexpr (FOLD == MAX || FOLD == MIN) {
      return {extreme<SEEKS_LEAST>(first, b.first), 0};
    } else if constexpr (FOLD == TWO_SUMS) {
      return {maths::add(first, b.first), maths::add(second, b.second)};
    } else if constexpr (FOLD == MIN_AND_MAX) {
      return {extreme<true>(first, b.first), extreme<false>(second, b.second)};
    } else if constexpr (FOLD == COMPLEX_PRODUCT) {
      return {first * b.first - second * b.second, first * b.second + second * b.first};
    } else {
      const bool wins_tie = KEEPS_LAST ? b.first > first : b.first < first;
      const bool loses = beats<SEEKS_LEAST>(second, b.second);
      return choose(beats<SEEKS_LEAST>(b.second, second) | (!loses & wins_tie), b, *this);
    }
  }

  // `with`, where b's position is known to be the later, and neither is the identity.
  DEVICE State then(State b) const {
    if constexpr (!SEARCHES) return with(b);
    else if constexpr (KEEPS_LAST) return choose(beats<SEEKS_LEAST>(second, b.second), *this, b);
    else return choose(beats<SEEKS_LEAST>(b.second, second), b, *this);
  }

  DEVICE State of_partner(int distance) const {
    if constexpr (!IS_PAIR) return {from_partner(first, distance), 0};
    else return {from_partner(first, distance), from_partner(second, distance)};
  }

  // Element i of inputs that hold states. A search may have only values, and be told the position.
  template <class Loaded>
  static DEVICE State of(int i, int64 position, const Loaded& x) {
    if constexpr (SEARCHES) return {position, x.template get<T>(i)};
    else return {x.template get<T>(i), 0};
  }

  template <class Firsts, class Seconds>
  static DEVICE State of(int i, int64, const Firsts& firsts, const Seconds& seconds) {
    return {firsts.template get<First>(i), seconds.template get<T>(i)};
  }
};

// Where a thread reads: `live` elements from `start` in the row at `index`. Others are zero.
template <int RANK>
struct Place {
  Index<RANK> index;
  int64 start;
  int live;
};

template <class Input>
constexpr bool has_whole_rows = false;
template <class T, int RANK>
constexpr bool has_whole_rows<Array<T, RANK, Access::whole>> = true;

// How many of a pack's N elements exist. With whole rows it is all or none, which saves N tests.
template <int N, class... Inputs>
DEVICE int live_of(int left) {
  if constexpr ((has_whole_rows<Inputs> || ...)) return left > 0 ? N : 0;
  else return smaller(left, N);
}

template <class T>
struct Repeated {
  T value;

  template <class To>
  DEVICE To get(int) const {
    return convert<To>(value);
  }
};

template <class T, int N>
struct Singles {
  T element[N];

  template <class To>
  DEVICE To get(int i) const {
    return convert<To>(element[i]);
  }
};

template <int N, class T, Access ACCESS>
constexpr bool moves_packs = Row<T, ACCESS>::IS_ALIGNED && N * sizeof(T) % 16 == 0;

template <int N, class T, int RANK, Access ACCESS>
DEVICE auto fetch(const Array<T, RANK, ACCESS>& x, const Place<RANK>& place) {
  const auto row = x.row(place.index);
  if constexpr (ACCESS == Access::broadcast) {
    Repeated<T> one{};
    if (place.live > 0) one.value = *row.data;
    return one;
  } else if constexpr (moves_packs<N, T, ACCESS>) {
    return Row<T, ACCESS>{row.address(place.start), 1}.template load<N>(0, place.live);
  } else {
    Singles<T, N> singles{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < place.live) singles.element[i] = *row.address(place.start + i);
    }
    return singles;
  }
}

template <int N, int RANK, class Number>
DEVICE auto fetch(const Number& x, const Place<RANK>&) {
  return Repeated<Number>{x};
}

template <class Loaded, int COUNT>
struct Batch {
  Loaded at[COUNT];
};

// All of the loads start before any is used.
template <int N, class Input, int RANK, int COUNT>
DEVICE auto fetch_all(const Input& x, const Place<RANK> (&places)[COUNT]) {
  Batch<decltype(fetch<N>(x, places[0])), COUNT> batch;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) batch.at[i] = fetch<N>(x, places[i]);
  return batch;
}

template <class T, int RANK, Access ACCESS, class From, int N>
DEVICE void deposit(const Array<T, RANK, ACCESS>& out, const Place<RANK>& place,
                    const From (&values)[N]) {
  const auto row = out.row(place.index);
  if constexpr (moves_packs<N, T, ACCESS>) {
    Row<T, ACCESS>{row.address(place.start), 1}.store(0, place.live, values);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < place.live) row.set(place.start + i, values[i]);
    }
  }
}

template <class Out, class Second, int RANK, class S, int N>
DEVICE void deposit(const Out& out, const Second& second, const Place<RANK>& place,
                    const S (&states)[N]) {
  typename S::First firsts[N];
#pragma unroll
  for (int i = 0; i < N; ++i) firsts[i] = states[i].first;
  deposit(out, place, firsts);
  if constexpr (is_present<Second>) {
    typename S::Compute seconds[N];
#pragma unroll
    for (int i = 0; i < N; ++i) seconds[i] = states[i].second;
    deposit(second, place, seconds);
  }
}

template <int FIRST, int SECOND>
DEVICE Index<FIRST + SECOND> joined(const Index<FIRST>& first, const Index<SECOND>& second) {
  Index<FIRST + SECOND> index;
#pragma unroll
  for (int axis = 0; axis < FIRST; ++axis) index.at[axis] = first.at[axis];
#pragma unroll
  for (int axis = 0; axis < SECOND; ++axis) index.at[FIRST + axis] = second.at[axis];
  return index;
}
