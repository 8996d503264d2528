// What the C++ half of the binding has in common. mod.rs is the Rust half.

#pragma once

#include <ATen/core/Tensor.h>

#include <exception>

// Defined in mod.rs. It copies `message` to the Rust string `failure`.
extern "C" void tokenloom_fail(void* failure, const char* message) noexcept;

// Runs `work`. An exception must not unwind into Rust, so it becomes the message in `failure`.
template <typename Work>
void guarded(void* failure, Work work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    tokenloom_fail(failure, error.what());
  } catch (...) {
    tokenloom_fail(failure, "an unknown exception");
  }
}

// tch's code for a device: a GPU's index, or -1 for the CPU.
inline at::Device device_of(int gpu) {
  TORCH_CHECK(gpu <= std::numeric_limits<at::DeviceIndex>::max(), "there is no cuda:", gpu);
  return gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, gpu);
}
