// A matrix product by dot products: a warp takes one row of `weight` and ROWS rows of `a`. It
// serves float32 activations beside 16-bit weights, and anything that cuBLASLt refuses.
#include "maths.cuh"
#include "team.cuh"

template <int THREADS, int N, int ROWS, class Epilogue, int RANK, class Out, class A, class Weight,
          class Bias>
DEVICE void matmul_dot(Extents<RANK> batch, int64 rows, int64 columns, int64 depth, Out out, A a,
                       Weight weight, Bias bias) {
  int64 matrix = thread_number<THREADS>() / 32;
  const int64 column = take_digit(matrix, columns);
  const int64 top = take_digit(matrix, (rows + ROWS - 1) / ROWS) * ROWS;
  if (matrix >= batch.count()) return;
  const auto index = batch.unravel(matrix);
  const int lane = threadIdx.x % 32;

  float sums[ROWS] = {};
#pragma unroll 2
  for (int64 start = lane * N; start < depth; start += 32 * N) {
    const auto right = weight.row(index, column).template load<N>(start, depth);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const auto left = a.row(index, top + r).template load<N>(start, top + r < rows ? depth : 0);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[r] += left.get(i) * right.get(i);
    }
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    float value = team_reduce<32>(sums[r], Sum());
    if (lane == 0 && top + r < rows) {
      if constexpr (is_present<Bias>) value += bias.row(index, top + r).get(column);
      out.row(index, top + r).set(column, Epilogue::of(&value));
    }
  }
}
