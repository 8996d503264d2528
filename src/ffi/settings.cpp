// libtorch's switches, and its generators' states. Each `swap` sets a switch, and gives back what it was.

#include <ATen/Context.h>
#include <ATen/core/Generator.h>

#include <mutex>
#include <utility>

#include "shim.h"

// From ATen/autocast_mode.h, which includes every operator and would double the time to compile.
namespace at::autocast {
bool is_autocast_enabled(at::DeviceType);
void set_autocast_enabled(at::DeviceType, bool);
at::ScalarType get_autocast_dtype(at::DeviceType);
void set_autocast_dtype(at::DeviceType, at::ScalarType);
int increment_nesting();
int decrement_nesting();
void clear_cache();
}  // namespace at::autocast

struct AutocastState {
  bool enabled, bfloat16;
};

extern "C" void tokenloom_autocast_get(void* failure, int gpu, AutocastState* out) {
  guarded(failure, [&] {
    const at::DeviceType type = device_of(gpu).type();
    *out = {at::autocast::is_autocast_enabled(type), at::autocast::get_autocast_dtype(type) == at::kBFloat16};
  });
}

// The casts of the weights are cached until the outermost region is left.
extern "C" void tokenloom_autocast_set(void* failure, int gpu, AutocastState state, bool entering) {
  guarded(failure, [&] {
    const at::DeviceType type = device_of(gpu).type();
    at::autocast::set_autocast_enabled(type, state.enabled);
    at::autocast::set_autocast_dtype(type, state.bfloat16 ? at::kBFloat16 : at::kHalf);
    if (entering) {
      at::autocast::increment_nesting();
    } else if (at::autocast::decrement_nesting() == 0) {
      at::autocast::clear_cache();
    }
  });
}

extern "C" void tokenloom_swap_tf32(void* failure, bool* matmul, bool* cudnn) {
  guarded(failure, [&] {
    at::Context& context = at::globalContext();
    const bool old_matmul = context.allowTF32CuBLAS(), old_cudnn = context.allowTF32CuDNN();
    context.setAllowTF32CuBLAS(std::exchange(*matmul, old_matmul));
    context.setAllowTF32CuDNN(std::exchange(*cudnn, old_cudnn));
  });
}

extern "C" void tokenloom_swap_deterministic(void* failure, bool* enabled) {
  guarded(failure, [&] {
    at::Context& context = at::globalContext();
    const bool old = context.deterministicAlgorithms();
    context.setDeterministicAlgorithms(std::exchange(*enabled, old), /*warn_only=*/false);
  });
}

extern "C" void tokenloom_get_rng_state(void* failure, int gpu, at::Tensor** out) {
  guarded(failure, [&] {
    at::Generator generator = at::globalContext().defaultGenerator(device_of(gpu));
    const std::lock_guard lock(generator.mutex());
    *out = new at::Tensor(generator.get_state());
  });
}

// With `only_check`, it sets a copy of the generator.
extern "C" void tokenloom_set_rng_state(void* failure, int gpu, const at::Tensor* state, bool only_check) {
  guarded(failure, [&] {
    at::Generator generator = at::globalContext().defaultGenerator(device_of(gpu));
    const std::lock_guard lock(generator.mutex());
    (only_check ? generator.clone() : generator).set_state(*state);
  });
}
