// Correct uses of barriers, shuffles and atomics, by blocks of 64 threads.
extern __shared__ __align__(16) unsigned char dynamic_shared[];

__device__ const int kWeights[2] = {3, 5};

template <class T>
__device__ T block_sum(T value) {
  __shared__ T partial[2];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return partial[0] + partial[1];
}

extern "C" __global__ void cooperate(const int* in, long long* out, unsigned long long* totals) {
  const int t = threadIdx.x;
  const int value = in[blockIdx.x * 64 + t];
  long long* row = out + (blockIdx.x * 64 + t) * 10;
  row[0] = block_sum(1.0f * value) + block_sum(2.0f * value);
  row[1] = block_sum(static_cast<long long>(value) << 33);
  row[2] = __shfl_sync(~0u, value, 3, 8);
  row[3] = __syncthreads_or(value == 100);

  int* neighbours = reinterpret_cast<int*>(dynamic_shared);
  neighbours[t] = value;
  __syncwarp();
  row[4] = neighbours[t ^ 1] * kWeights[t % 2];

  row[5] = __shfl_xor_sync(t % 32 < 16 ? 0x0000ffff : 0xffff0000, value, 1);
  row[6] = __shfl_down_sync(~0u, value, 1);
  row[7] = __shfl_up_sync(~0u, value, 1);
  row[8] = __ballot_sync(~0u, value % 4 == 0);
  row[9] = __umul64hi(1ull << 63, 2 * value) + __umulhi(1u << 31, 2 * value) + min(value, 9);

  atomicAdd(&totals[0], value);
  atomicMax(&totals[1], value);
  unsigned long long seen = totals[2], expected;
  do {
    expected = seen;
    seen = atomicCAS(&totals[2], expected, expected + 2 * value);
  } while (seen != expected);
}
