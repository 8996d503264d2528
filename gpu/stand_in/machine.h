// A machine with two GPUs that compute nothing, behind the stand-in for the CUDA runtime.
//
// A stream is a queue of operations. Each runs as late as it may: when the stream is its `lag` behind the host, or
// when the host or another stream waits for it. There are no threads and no sleeps, so a missing wait reads stale
// memory on every run, and not on some.

#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

// CUDA's headers declare these two, and `cudaStream_t` and `cudaEvent_t` point to them.
struct CUstream_st {
  int device;
  size_t lag;
  std::deque<std::function<void()>> waiting = {};
  uint64_t done = 0;

  uint64_t queued() const { return done + waiting.size(); }

  void push(std::function<void()> operation) {
    waiting.push_back(std::move(operation));
    if (waiting.size() > lag) run_until(queued() - lag);
  }

  void run_until(uint64_t count) {
    while (done < count) {
      const auto operation = std::move(waiting.front());
      waiting.pop_front();
      done++;
      operation();
    }
  }
};

struct CUevent_st {
  // Where it was last recorded, as a count of that stream's operations.
  CUstream_st* stream = nullptr;
  uint64_t place = 0;
  std::shared_ptr<std::chrono::steady_clock::time_point> reached_at;

  bool is_reached() const { return !stream || stream->done >= place; }

  void reach() const {
    if (stream) stream->run_until(place);
  }
};

namespace stand_in {

constexpr int kDevices = 2;

// Device memory or pinned memory. Both are the host's.
class Heap {
 public:
  explicit Heap(size_t limit_bytes) : limit_bytes(limit_bytes) {}
  // Null past the limit.
  void* allocate(size_t bytes);
  void release(void* block);
  bool holds(const void* address) const;

  const size_t limit_bytes;
  size_t used_bytes = 0, peak_bytes = 0, allocations = 0;

 private:
  std::map<const char*, size_t> blocks_;
};

struct Machine {
  Machine();

  // The stream that a handle names. The default one is the current device's.
  CUstream_st& stream(cudaStream_t handle);
  bool is_default(const CUstream_st& stream) const { return &stream == &streams[stream.device]; }
  void launch(cudaStream_t handle);
  void finish(int device);
  std::string report() const;

  std::mutex mutex;
  // Each device's default stream comes first.
  std::deque<CUstream_st> streams;
  Heap device_memory, pinned_memory;
  const size_t side_stream_lag;
  bool has_context[kDevices] = {};

  struct {
    uint64_t copies_to_device, pageable_copies, side_stream_copies, copies_to_host, kernels, tf32_matmuls;
    // `synchronizations` counts every wait for a stream or a device, and `event_waits` those for an event not reached.
    uint64_t synchronizations, event_waits;
  } counts = {};
};

inline thread_local int current_device = 0;

// The machine, locked for one call.
class Call {
 public:
  Call();
  Machine* operator->() const { return &machine_; }

 private:
  Machine& machine_;
  const std::lock_guard<std::mutex> lock_;
};

// A call for which the real runtime starts a context on the current device, at a cost of some hundred megabytes.
struct CallInContext : Call {
  CallInContext() { (*this)->has_context[current_device] = true; }
};

}  // namespace stand_in
