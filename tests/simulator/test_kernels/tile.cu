// out[16][16] = a * b by one warp, where each row of `a` is 32 bytes. Rows of `a` from `rows` on
// count as zero. A 16-bit `b` is stored [k][n], and a float32 `b` [n][k].
#include "ptx.cuh"

enum Type { kF16, kBf16, kTf32 };

extern "C" __global__ void tile(int type, int rows, const char* a, const char* b, float* out) {
  __shared__ alignas(16) char tiles[2][16][32];
  const int lane = threadIdx.x;
  const int row = lane % 16, half = lane / 16 * 16;
  ptx::copy_async_16(&tiles[0][row][half], a + row * 32 + half, row < rows ? 16 : 0);
  ptx::copy_async_16(&tiles[1][row][half], b + row * 32 + half, 16);
  ptx::copy_async_wait();
  __syncthreads();

  unsigned left[4], right[4];
  ptx::load_matrices(left, &tiles[0][row][half]);
  if (type == kTf32) {
    ptx::load_matrices(right, &tiles[1][lane / 16 * 8 + lane % 8][lane / 8 % 2 * 16]);
  } else {
    ptx::load_matrices_transposed(right, &tiles[1][row][half]);
  }
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    float sum[4] = {1, 1, 1, 1};
    if (type == kF16) ptx::mma_f16(sum, left, right[2 * n], right[2 * n + 1]);
    if (type == kBf16) ptx::mma_bf16(sum, left, right[2 * n], right[2 * n + 1]);
    if (type == kTf32) ptx::mma_tf32(sum, left, right[2 * n], right[2 * n + 1]);
    for (int i = 0; i < 4; ++i) {
      out[(lane / 4 + i / 2 * 8) * 16 + n * 8 + lane % 4 * 2 + i % 2] = sum[i] - 1;
    }
  }
}
