// Each conversion of ptx.cuh. Thread i narrows in[i] and widens the float16 whose bits are i.
#include "ptx.cuh"

extern "C" __global__ void convert(const float* in, unsigned* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned* row = out + 7 * i;
  row[0] = ptx::f32_to_f16(in[i]);
  row[1] = ptx::f32_to_bf16(in[i]);
  row[2] = ptx::pack_f16(in[i], 1.0f);
  row[3] = ptx::pack_bf16(in[i], 1.0f);
  row[4] = ptx::f32_to_tf32(in[i]);
  row[5] = __float_as_uint(ptx::f16_to_f32(i));
  row[6] = __float_as_uint(ptx::exp2_approx(in[i]));
}
