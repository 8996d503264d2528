// The libtorch calls for a batch's memory that tch does not wrap. pool.rs is the other half.

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <cstring>

// A tensor over our memory, which hands it back when its storage dies, or null on failure. With an
// allocator, it can be resized like any other. `context` owns `owner` at once, so a failure releases it too.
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

// A copy of a tensor on the CPU, pinned for the GPU `gpu` unless that is negative. On failure it is null,
// and `complain` is told why.
extern "C" at::Tensor* tokenloom_staged_copy(
    const at::Tensor* source, int gpu, void* reason, void (*complain)(void*, const char*)) noexcept {
  try {
    // A new thread is on GPU 0, where pinning could start a CUDA context that nothing else needs.
    const c10::DeviceGuard guard(gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, gpu));
    const at::Tensor dense = source->contiguous();
    const at::Tensor copy = at::empty(dense.sizes(), dense.options().pinned_memory(gpu >= 0));
    // `copy_`, and so `pin_memory`, would start an OpenMP pool in each worker above 32,768 elements.
    if (dense.nbytes() > 0) {
      std::memcpy(copy.mutable_data_ptr(), dense.const_data_ptr(), dense.nbytes());
    }
    return new at::Tensor(copy);
  } catch (const std::exception& error) {
    complain(reason, error.what());
    return nullptr;
  }
}

// tch always names a device, for which libtorch prints a warning.
extern "C" bool tokenloom_is_pinned(const at::Tensor* tensor) noexcept {
  try {
    return tensor->is_pinned();
  } catch (...) {
    return false;
  }
}
