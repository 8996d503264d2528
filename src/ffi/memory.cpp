// The memory of batches.

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "shim.h"

// A tensor over our memory, which hands it back when its storage dies. With an allocator, it can be resized like
// any other. `context` owns `owner` at once, so a failure releases it too.
extern "C" void tokenloom_int64_tensor(
    void* failure, void* data, int64_t rows, int64_t width, void* owner, void (*release)(void*), at::Tensor** out) {
  guarded(failure, [&] {
    const int64_t sizes[] = {rows, width};
    *out = new at::Tensor(at::for_blob(data, sizes)
                              .options(at::kLong)
                              .target_device(at::Device(at::kCPU))
                              .context(owner, release)
                              .allocator(c10::GetCPUAllocator())
                              .resizeable_storage()
                              .make_tensor());
  });
}

// `slots` int64s from libtorch's pinned allocator.
extern "C" void tokenloom_pinned_tensor(void* failure, int64_t slots, int gpu, at::Tensor** out) {
  guarded(failure, [&] {
    at::globalContext().lazyInitDevice(at::kCUDA);
    // A new thread is on GPU 0, where pinning would start a CUDA context that nothing else needs.
    const c10::DeviceGuard guard(device_of(gpu));
    // Under deterministic algorithms `at::empty` fills its tensor, which would start an OpenMP pool in each worker.
    *out = new at::Tensor(at::detail::empty_cpu({slots}, at::kLong, /*pin_memory=*/true));
  });
}

// tch always names a device, for which libtorch prints a warning.
extern "C" void tokenloom_is_pinned(void* failure, const at::Tensor* tensor, bool* out) {
  guarded(failure, [&] { *out = tensor->is_pinned(); });
}
