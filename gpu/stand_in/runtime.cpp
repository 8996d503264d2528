// The calls of CUDA's runtime for devices, memory, streams and events. Preloaded, they take the real ones' places.
// A call that is missing here reaches the real runtime, which finds no driver and fails.

#include <cstring>
#include <utility>

#include "machine.h"

using stand_in::Call;
using stand_in::CallInContext;
using stand_in::current_device;
using stand_in::kDevices;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t fail(cudaError_t error) { return last_error = error; }

// An A100's. On later cards, attention would go to cuDNN, which has no stand-in.
cudaDeviceProp properties() {
  cudaDeviceProp card = {};
  std::strcpy(card.name, "stand-in");
  card.major = 8;
  card.warpSize = 32;
  card.multiProcessorCount = 108;
  card.maxThreadsPerBlock = 1024;
  card.maxThreadsPerMultiProcessor = 2048;
  card.maxBlocksPerMultiProcessor = 32;
  card.regsPerBlock = card.regsPerMultiprocessor = 65536;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = 163 << 10;
  card.sharedMemPerMultiprocessor = 164 << 10;
  card.totalGlobalMem = Call()->device_memory.limit_bytes;
  for (const int axis : {0, 1, 2}) {
    card.maxGridSize[axis] = axis == 0 ? INT32_MAX : 65535;
    card.maxThreadsDim[axis] = axis == 2 ? 64 : 1024;
  }
  return card;
}

}  // namespace

extern "C" {

// Devices

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return fail(cudaErrorInvalidDevice);
  current_device = device;
  // Since CUDA 12, choosing a device starts its context.
  const CallInContext call;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const cudaDeviceProp card = properties();
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = card.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = card.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = card.multiProcessorCount; break;
    case cudaDevAttrMaxGridDimX: *value = card.maxGridSize[0]; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = card.sharedMemPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = card.sharedMemPerBlockOptin; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = card.sharedMemPerMultiprocessor; break;
    default: return fail(cudaErrorNotSupported);
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  CallInContext()->finish(current_device);
  return cudaSuccess;
}

// The driver's call, by which libtorch avoids starting a context that it does not need.
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = Call()->has_context[device];
  return 0;
}

// Memory

cudaError_t cudaMalloc(void** block, size_t bytes) {
  *block = CallInContext()->device_memory.allocate(bytes);
  return *block ? cudaSuccess : fail(cudaErrorMemoryAllocation);
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned) {
  *block = CallInContext()->pinned_memory.allocate(bytes);
  return *block ? cudaSuccess : fail(cudaErrorMemoryAllocation);
}

// Freeing waits for the GPUs, as it does on real ones.
cudaError_t cudaFree(void* block) {
  const CallInContext call;
  for (int device = 0; device < kDevices; device++) call->finish(device);
  call->device_memory.release(block);
  call->pinned_memory.release(block);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) { return cudaFree(block); }

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  const CallInContext call;
  *total_bytes = call->device_memory.limit_bytes;
  *free_bytes = *total_bytes - call->device_memory.used_bytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Call call;
  *attributes = {};
  if (call->pinned_memory.holds(address)) attributes->type = cudaMemoryTypeHost;
  if (call->device_memory.holds(address)) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t handle) {
  const CallInContext call;
  CUstream_st& stream = call->stream(handle);
  const bool to_device = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
  call->counts.copies_to_device += to_device;
  call->counts.side_stream_copies += to_device && !call->is_default(stream);
  call->counts.copies_to_host += to_host;

  // Pageable memory is read, or written, before the call returns. Any other is left until the stream gets there.
  std::shared_ptr<std::string> staged;
  if (to_device && !call->pinned_memory.holds(from)) {
    call->counts.pageable_copies++;
    staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  }
  stream.push([=] { std::memmove(to, staged ? staged->data() : from, bytes); });
  if (to_host && !call->pinned_memory.holds(to)) {
    call->counts.synchronizations++;
    stream.run_until(stream.queued());
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t handle) {
  CallInContext()->stream(handle).push([=] { std::memset(to, byte, bytes); });
  return cudaSuccess;
}

// Streams

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned, int) {
  const CallInContext call;
  call->streams.push_back({current_device, call->side_stream_lag});
  *handle = &call->streams.back();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const CallInContext call;
  CUstream_st& stream = call->stream(handle);
  call->counts.synchronizations++;
  stream.run_until(stream.queued());
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return CallInContext()->stream(handle).waiting.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  // It takes a copy, since the event may be recorded again or destroyed meanwhile.
  const CallInContext call;
  call->stream(handle).push([recorded = *event] { recorded.reach(); });
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

// Events

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  const CallInContext call;
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const CallInContext call;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  using Clock = std::chrono::steady_clock;
  const CallInContext call;
  CUstream_st& stream = call->stream(handle);
  *event = {&stream, stream.queued() + 1, std::make_shared<Clock::time_point>()};
  stream.push([time = event->reached_at] { *time = Clock::now(); });
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned) {
  return cudaEventRecord(event, handle);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call;
  return event->is_reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Call call;
  call->counts.event_waits += !event->is_reached();
  event->reach();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call;
  if (!start->stream || !end->stream) return fail(cudaErrorInvalidResourceHandle);
  if (!start->is_reached() || !end->is_reached()) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->reached_at - *start->reached_at).count();
  return cudaSuccess;
}

}  // extern "C"
