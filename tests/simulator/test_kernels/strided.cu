// out[i * stride] = in[i * stride] + 1, for the threads of a grid of any shape, in order.
struct Arguments {
  const float* in;
  float* out;
  long long stride;
};

extern "C" __global__ void __launch_bounds__(128) strided(const Arguments a) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const long long at = (block * blockDim.x * blockDim.y * blockDim.z + thread) * a.stride;
  a.out[at] = a.in[at] + 1;
}
