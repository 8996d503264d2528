// The machine's settings, its memory and its report. docs/gpu.md lists the variables.

#include "machine.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace stand_in {
namespace {

size_t setting(const char* name, size_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::stoull(text) : otherwise;
}

// It is never destroyed, since libtorch's own destructors still call CUDA.
Machine& machine() {
  static Machine* const only = new Machine;
  return *only;
}

// A program and the shell that starts it both load this library. Only one that used a device reports.
[[gnu::destructor]] void write_report() {
  const char* path = std::getenv("STAND_IN_REPORT");
  const Call call;
  if (path && (call->has_context[0] || call->has_context[1])) std::ofstream(path) << call->report();
}

}  // namespace

void* Heap::allocate(size_t bytes) {
  if (bytes > limit_bytes - used_bytes) return nullptr;
  // Zeroed, so that the results of kernels that did nothing are numbers. The padding aligns it as CUDA does.
  constexpr size_t kAlignment = 512;
  auto* const start = static_cast<char*>(std::calloc(bytes + kAlignment, 1));
  if (!start) return nullptr;
  char* const block = start + kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  reinterpret_cast<void**>(block)[-1] = start;
  blocks_[block] = bytes;
  used_bytes += bytes;
  peak_bytes = std::max(peak_bytes, used_bytes);
  allocations++;
  return block;
}

void Heap::release(void* block) {
  if (const auto found = blocks_.extract(static_cast<char*>(block))) {
    used_bytes -= found.mapped();
    std::free(static_cast<void**>(block)[-1]);
  }
}

bool Heap::holds(const void* address) const {
  const auto* const byte = static_cast<const char*>(address);
  auto block = blocks_.upper_bound(byte);
  if (block == blocks_.begin()) return false;
  --block;
  return byte < block->first + block->second;
}

Machine::Machine()
    : device_memory(setting("STAND_IN_DEVICE_BYTES", size_t{16} << 30)),
      pinned_memory(setting("STAND_IN_PINNED_BYTES", size_t{16} << 30)),
      side_stream_lag(setting("STAND_IN_SIDE_STREAM_LAG", 4)) {
  for (int device = 0; device < kDevices; device++) {
    streams.push_back({device, setting("STAND_IN_DEFAULT_STREAM_LAG", 32)});
  }
}

CUstream_st& Machine::stream(cudaStream_t handle) {
  const bool names_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return names_default ? streams[current_device] : *handle;
}

void Machine::launch(cudaStream_t handle) {
  counts.kernels++;
  stream(handle).push([] {});
}

void Machine::finish(int device) {
  counts.synchronizations++;
  for (auto& stream : streams) {
    if (stream.device == device) stream.run_until(stream.queued());
  }
}

std::string Machine::report() const {
  std::ostringstream json;
  json << std::boolalpha << "{\"contexts\": [" << has_context[0] << ", " << has_context[1] << "]";
  const std::pair<const char*, uint64_t> figures[] = {
      {"copies_to_device", counts.copies_to_device},
      {"pageable_copies", counts.pageable_copies},
      {"side_stream_copies", counts.side_stream_copies},
      {"copies_to_host", counts.copies_to_host},
      {"kernels", counts.kernels},
      {"tf32_matmuls", counts.tf32_matmuls},
      {"synchronizations", counts.synchronizations},
      {"event_waits", counts.event_waits},
      {"pinned_allocations", pinned_memory.allocations},
      {"peak_pinned_bytes", pinned_memory.peak_bytes},
      {"peak_device_bytes", device_memory.peak_bytes},
  };
  for (const auto& [name, value] : figures) json << ", \"" << name << "\": " << value;
  return json.str() + "}\n";
}

Call::Call() : machine_(machine()), lock_(machine_.mutex) {}

}  // namespace stand_in
