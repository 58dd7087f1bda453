// A stand-in for libcuda that runs csrc/kernels.cu on the host, over the geometry of each launch.
// A block's threads are coroutines, which take turns at __syncthreads.
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace {

struct Dimension {
  unsigned x;
} threadIdx, blockIdx, gridDim;

struct Thread {
  static constexpr size_t kStackBytes = 64 << 10;
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool finished;
};

std::vector<Thread> threads(1024);
ucontext_t scheduler;
std::function<void()> body;

void __syncthreads() { swapcontext(&threads[threadIdx.x].context, &scheduler); }

}  // namespace

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#include "kernels.cu"

namespace {

struct Kernel {
  std::function<void(void**)> call;
  bool has_barriers;
};

template <class... Argument, size_t... kIndex>
void unpack(void (*function)(Argument...), void** arguments, std::index_sequence<kIndex...>) {
  function(*static_cast<Argument*>(arguments[kIndex])...);
}

std::map<std::string, Kernel> kernels;

template <class... Argument>
bool add_kernel(const std::string& name, void (*function)(Argument...)) {
  const auto call = [=](void** arguments) {
    unpack(function, arguments, std::index_sequence_for<Argument...>());
  };
  kernels[name] = {call, name.find("summarize") == 0 || name.find("merge") == 0};
  return true;
}

// False if some threads left while others waited at a barrier, which hangs a real GPU.
bool run_block_in_turns(unsigned count) {
  for (unsigned i = 0; i < count; ++i) {
    Thread& thread = threads[i];
    thread.finished = false;
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, Thread::kStackBytes};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, [] { body(), threads[threadIdx.x].finished = true; }, 0);
  }
  for (;;) {
    unsigned finished = 0;
    for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x) {
      swapcontext(&scheduler, &threads[threadIdx.x].context);
      finished += threads[threadIdx.x].finished;
    }
    if (finished) return finished == count;
  }
}

enum Status { kSuccess, kInvalidValue, kInvalidImage = 200, kNoContext, kNotFound = 500, kHung };
int primary_context, pushed;
void* last_stream;

}  // namespace

#include "definitions.h"

LENS_EXPORT int cuInit(unsigned) { return kSuccess; }
LENS_EXPORT int cuDeviceGet(int* device, int index) { return *device = index, kSuccess; }

LENS_EXPORT int cuDevicePrimaryCtxRetain(void** context, int) {
  return *context = &primary_context, kSuccess;
}

// Capability 9.0 with one multiprocessor, so that small tensors already outgrow the grid.
LENS_EXPORT int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> known = {{16, 1}, {75, 9}, {76, 0}};
  return known.count(attribute) ? (*value = known.at(attribute), kSuccess) : kInvalidValue;
}

LENS_EXPORT int cuCtxPushCurrent_v2(void* context) {
  return context == &primary_context ? (++pushed, kSuccess) : kNoContext;
}

LENS_EXPORT int cuCtxPopCurrent_v2(void**) { return pushed ? (--pushed, kSuccess) : kNoContext; }

LENS_EXPORT int cuModuleLoadData(void** module, const char* image) {
  if (!pushed) return kNoContext;
  return *module = &kernels, std::memcmp(image, "\177ELF", 4) ? kInvalidImage : kSuccess;
}

LENS_EXPORT int cuModuleGetFunction(Kernel** function, void*, const char* name) {
  return kernels.count(name) ? (*function = &kernels[name], kSuccess) : kNotFound;
}

LENS_EXPORT int cuLaunchKernel(Kernel* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z, unsigned,
                               void* stream, void** arguments, void**) {
  if (pushed != 1) return kNoContext;
  if (!grid_x || block_x != lens::kBlockSize || grid_y * grid_z * block_y * block_z != 1) {
    return kInvalidValue;
  }
  last_stream = stream;
  body = [=] { kernel->call(arguments); };
  gridDim.x = grid_x;
  for (blockIdx.x = 0; blockIdx.x < grid_x; ++blockIdx.x) {
    if (kernel->has_barriers) {
      if (!run_block_in_turns(block_x)) return kHung;
    } else {
      for (threadIdx.x = 0; threadIdx.x < block_x; ++threadIdx.x) body();
    }
  }
  return kSuccess;
}

LENS_EXPORT int cuGetErrorString(int, const char** text) { return *text = "refused", kSuccess; }
LENS_EXPORT void* fake_last_stream() { return last_stream; }
