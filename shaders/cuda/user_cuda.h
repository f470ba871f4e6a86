// What a user's CUDA kernel can count on without NVIDIA's headers. It follows `metal_on_cuda.h`.
#undef device
#undef threadgroup
#undef thread
#undef constant

NUVEC_SHARED_TYPES
typedef float2 complex64_t;
typedef half __half;
typedef bfloat __nv_bfloat16;

namespace cooperative_groups {

struct thread_block {
  uint thread_rank() const {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  uint size() const { return blockDim.x * blockDim.y * blockDim.z; }
  void sync() const { __syncthreads(); }
};

struct grid_group {
  ulong block_rank() const {
    return (ulong(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  ulong thread_rank() const {
    return block_rank() * thread_block().size() + thread_block().thread_rank();
  }
  ulong size() const { return ulong(gridDim.x) * gridDim.y * gridDim.z * thread_block().size(); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
