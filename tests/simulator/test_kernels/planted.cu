// One planted fault a case, each on the line that names it. Case 0 does nothing.
// Runs as two blocks of 64 threads, with 64 floats in each array and of dynamic shared memory.
#include "ptx.cuh"

extern __shared__ __align__(16) unsigned char dynamic_shared[];

struct alignas(16) Vector {
  float values[4];
};

struct Wrapped {
  float value;
};

__device__ float unwrap(Wrapped wrapped) { return wrapped.value; }

template <int kWhich>
__device__ float* shared_floats() {
  __shared__ alignas(16) float values[64];
  return values;
}

__device__ void barrier() { __syncthreads(); }

extern "C" __global__ void __launch_bounds__(64, 2)
    planted(int which, const float* __restrict__ in, float* __restrict__ out, float* unwritten) {
  const int t = threadIdx.x;
  if (blockIdx.x == 1) {
    if (which == 30) out[t] = 1;  // fault 30:
    if (which == 31) unwritten[t] = shared_floats<0>()[t];  // fault 31:
    return;
  }
  float* first = shared_floats<0>();
  float* second = shared_floats<1>();
  float* dynamic = reinterpret_cast<float*>(dynamic_shared);
  first[t] = t;
  switch (which) {
    case 1: out[t] = in[t + 1]; break;  // fault 1:
    case 2: out[t + 1] = in[t]; break;  // fault 2:
    case 3: out[t] = in[t - 1]; break;  // fault 3:
    case 4: out[t] = unwrap(reinterpret_cast<const Wrapped*>(in)[t + 1]); break;  // fault 4:
    case 5: {
      const Vector loaded = *reinterpret_cast<const Vector*>(in + 2);  // fault 5:
      out[t] = loaded.values[0];
      break;
    }
    case 6: *reinterpret_cast<Vector*>(out + 2) = Vector{}; break;  // fault 6:
    case 7: second[t + 1] = 0; break;  // fault 7:
    case 8: dynamic[t + 1] = 0; break;  // fault 8:
    case 9: out[t] = unwritten[t]; break;  // fault 9:
    case 10: out[t] = second[t]; break;  // fault 10:
    case 11: out[t] = first[t % 32]; break;  // fault 11:
    case 12:
      __syncwarp();
      out[t] = first[t % 32];  // fault 12:
      break;
    case 13:
      __syncthreads();
      out[t] = first[0];
      if (t == 63) first[0] = 1;  // fault 13:
      break;
    case 14: out[0] += in[t]; break;  // fault 14:
    case 15:
      if (t < 32) __syncthreads();  // fault 15:
      break;
    case 16:
      if (t < 32) {
        barrier();  // fault 16:
        out[t] = 1;
      } else {
        out[t] = 2;
        barrier();
      }
      break;
    case 17:
      if (t % 2) out[t] = __shfl_xor_sync(~0u, in[t], 2);  // fault 17:
      break;
    case 18:
      if (t < 16) out[t] = __shfl_sync(0xffff, in[t], 20);  // fault 18:
      break;
    case 19: out[t] = t * (which << 26); break;  // fault 19:
    case 20: out[t] = 100 / t; break;  // fault 20:
    case 21:
      if (t < 16) ptx::copy_async_16(second + 4 * t, in + 4 * t, 16);
      __syncthreads();
      out[t] = second[t];  // fault 21:
      break;
    case 22:
      if (t < 16) ptx::copy_async_16(second + 4 * t, in + 4 * t, 16);
      __syncthreads();
      ptx::copy_async_wait();
      out[t] = second[t];  // fault 22:
      break;
    case 23: ptx::copy_async_16(second, in + 1, 16); break;  // fault 23:
    case 24: ptx::copy_async_16(out, in, 16); break;  // fault 24:
    case 25: ptx::copy_async_16(second, in + 64, 4); break;  // fault 25:
    case 26: {
      unsigned fragment[4];
      ptx::load_matrices(fragment, first + 2);  // fault 26:
      out[t] = fragment[0];
      break;
    }
    case 27: {
      const float local[4] = {in[0], in[1], in[2], in[3]};
      out[t] = local[t];  // fault 27:
      break;
    }
    case 28:
      __syncthreads();
      atomicAdd(first, 1.0f);
      if (t == 63) out[1] = first[0];  // fault 28:
      break;
    case 29: {
      const Vector loaded = reinterpret_cast<const Vector*>(unwritten)[0];  // fault 29:
      out[t] = loaded.values[0];
      break;
    }
    case 30: out[t] = 2; break;
  }
}
