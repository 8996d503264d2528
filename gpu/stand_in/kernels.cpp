// Kernels: libtorch's own, those that it compiles with NVRTC, and cuBLAS's. Each takes a place on its stream, and
// computes nothing. Arguments that are not read are left out of the signatures, which C's calling convention allows.

#include <tuple>

#include "machine.h"

using stand_in::CallInContext;

namespace {

thread_local std::tuple<dim3, dim3, size_t, cudaStream_t> configuration;
thread_local cudaStream_t cublas_stream;
thread_local bool cublas_uses_tf32;
// What every handle points to.
int nothing;

cudaError_t launch(cudaStream_t stream) {
  CallInContext()->launch(stream);
  return cudaSuccess;
}

int create(void** handle) {
  *handle = &nothing;
  return 0;
}

}  // namespace

#define SUCCEEDS(name) int name() { return 0; }
#define CREATES(name) int name(void** handle) { return create(handle); }
#define MULTIPLIES(name) int name() { return launch(cublas_stream); }

extern "C" {

// What `kernel<<<grid, block, bytes, stream>>>(…)` compiles to

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes, cudaStream_t stream) {
  configuration = {grid, block, bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* bytes, cudaStream_t* stream) {
  std::tie(*grid, *block, *bytes, *stream) = configuration;
  return cudaSuccess;
}

CREATES(__cudaGetKernel)

cudaError_t __cudaLaunchKernel(void*, dim3, dim3, void**, size_t, cudaStream_t stream) { return launch(stream); }

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  return launch(config->stream);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = 80;
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  *blocks = 1;
  return cudaSuccess;
}

// The driver, for kernels that the real NVRTC has compiled

CREATES(cuCtxGetCurrent)
CREATES(cuModuleLoadData)
CREATES(cuModuleGetFunction)

int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t stream) {
  return launch(stream);
}

// cuBLAS

CREATES(cublasCreate_v2)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetWorkspace_v2)

int cublasSetStream_v2(void*, cudaStream_t stream) {
  cublas_stream = stream;
  return 0;
}

int cublasSetMathMode(void*, int mode) {
  constexpr int kTf32TensorOpMath = 3;
  cublas_uses_tf32 = mode == kTf32TensorOpMath;
  return 0;
}

int cublasSgemm_v2() {
  CallInContext()->counts.tf32_matmuls += cublas_uses_tf32;
  return launch(cublas_stream);
}

MULTIPLIES(cublasSgemv_v2)
MULTIPLIES(cublasSgemmStridedBatched)
MULTIPLIES(cublasGemmEx)
MULTIPLIES(cublasGemmStridedBatchedEx)

CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
MULTIPLIES(cublasLtMatmul)

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return 0;
}

}  // extern "C"
