// The one libtorch call that tch does not wrap: a tensor over our memory, which hands it back when its
// storage dies. pool.rs is the other half.

#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>

// Returns null on failure. With an allocator, the tensor can be resized like any other.
extern "C" at::Tensor* tokenloom_int64_tensor(
    void* data, int64_t rows, int64_t width, void* owner, void (*release)(void*)) noexcept {
  try {
    const int64_t sizes[] = {rows, width};
    return new at::Tensor(at::for_blob(data, sizes)
                              .options(at::kLong)
                              .target_device(at::Device(at::kCPU))
                              .context(owner, release)
                              .allocator(c10::GetCPUAllocator())
                              .resizeable_storage()
                              .make_tensor());
  } catch (...) {
    return nullptr;
  }
}
