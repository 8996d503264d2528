// CUDA's streams and events.

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <memory>
#include <mutex>

#include "shim.h"

namespace {

c10::Stream current_stream(at::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

// One for each device, since libtorch caches memory by stream.
c10::Stream side_stream(at::Device device) {
  static std::mutex mutex;
  static std::map<at::DeviceIndex, c10::Stream> streams;
  const std::lock_guard lock(mutex);
  if (!streams.contains(device.index())) {
    streams.emplace(device.index(), c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
  }
  return streams.at(device.index());
}

c10::Event* record(c10::Stream stream, bool timed) {
  auto event = std::make_unique<c10::Event>(
      stream.device_type(), timed ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT);
  event->record(stream);
  return event.release();
}

}  // namespace

// libtorch's event calls put the thread's former device back by choosing it, which starts a context there. Under a
// guard the former device is the event's own, and the guard itself is more careful.

extern "C" void tokenloom_event_record(void* failure, int gpu, bool timed, c10::Event** out) {
  guarded(failure, [&] {
    at::globalContext().lazyInitDevice(at::kCUDA);
    const c10::DeviceGuard guard(device_of(gpu));
    *out = record(current_stream(device_of(gpu)), timed);
  });
}

extern "C" void tokenloom_event_query(void* failure, const c10::Event* event, bool* out) {
  guarded(failure, [&] { *out = event->query(); });
}

extern "C" void tokenloom_event_synchronize(void* failure, const c10::Event* event) {
  guarded(failure, [&] { event->synchronize(); });
}

extern "C" void tokenloom_event_elapsed_ms(void* failure, const c10::Event* start, const c10::Event* end, double* out) {
  guarded(failure, [&] {
    const c10::DeviceGuard guard(start->device());
    *out = start->elapsedTime(*end);
  });
}

extern "C" void tokenloom_event_delete(void* failure, c10::Event* event) {
  guarded(failure, [&] {
    const c10::DeviceGuard guard(event->device());
    delete event;
  });
}

// Queues a copy of `pinned` on the side stream. The pinned allocator keeps the source until it has run.
extern "C" void tokenloom_start_copy(
    void* failure, const at::Tensor* pinned, int gpu, at::Tensor** copy, c10::Event** done) {
  guarded(failure, [&] {
    const c10::DeviceGuard device_guard(device_of(gpu));
    const c10::Stream stream = side_stream(device_of(gpu));
    const c10::StreamGuard stream_guard(stream);
    const at::Tensor moved = pinned->to(stream.device(), pinned->scalar_type(), /*non_blocking=*/true);
    *done = record(stream, /*timed=*/false);
    *copy = new at::Tensor(moved);
  });
}

// Makes this thread's stream wait for the copy, and keeps the memory from the side stream's next copies until
// this one has finished with it.
extern "C" void tokenloom_order_after_copy(void* failure, const at::Tensor* copy, const c10::Event* done) {
  guarded(failure, [&] {
    const c10::DeviceGuard guard(copy->device());
    const c10::Stream stream = current_stream(copy->device());
    done->block(stream);
    copy->record_stream(stream);
  });
}
