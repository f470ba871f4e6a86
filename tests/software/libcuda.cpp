// A stand-in for NVIDIA's driver library. A module is the path of a shared object.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include "runner.h"

namespace {

enum { kInvalid = 1, kOutOfMemory = 2, kNoContext = 201, kNotReady = 600, kFault = 700 };
constexpr size_t kMemory = size_t(1) << 30;

std::recursive_mutex mutex;
std::map<const char*, size_t> allocations;
size_t in_use;
const char* fault;
thread_local int contexts;

bool allocated(const void* pointer, size_t size) {
  const char* address = static_cast<const char*>(pointer);
  auto next = allocations.upper_bound(address);
  return next != allocations.begin() && (--next, address + size <= next->first + next->second);
}

}  // namespace

#define IN_CONTEXT()                                  \
  std::lock_guard<std::recursive_mutex> guard(mutex); \
  if (!contexts) return kNoContext

extern "C" {

int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  return *value = attribute == 76 ? 0 : 8, 0;
}
int cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "software CUDA"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = kMemory, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &mutex, 0; }
int cuCtxPushCurrent_v2(void* context) { return context == &mutex ? (contexts++, 0) : kInvalid; }
int cuCtxPopCurrent_v2(void**) { return contexts-- ? 0 : kNoContext; }

int cuGetErrorString(int status, const char** text) {
  *text = status == kFault       ? fault
          : status == kNoContext ? "no current context"
                                 : "invalid argument";
  return 0;
}

int cuStreamCreate(void** stream, unsigned) {
  IN_CONTEXT();
  return *stream = &allocations, 0;
}

// An event passes only at its second query, as if the GPU were still busy at the first.
struct Event {
  int busy;
  std::chrono::steady_clock::time_point time;
};
int cuEventCreate(Event** event, unsigned) { return *event = new Event(), 0; }
int cuEventRecord(Event* event, void*) {
  IN_CONTEXT();
  return *event = {1, std::chrono::steady_clock::now()}, 0;
}
int cuEventQuery(Event* event) {
  IN_CONTEXT();
  return event->busy ? (event->busy--, kNotReady) : 0;
}
int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(),
         0;
}
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuStreamWaitEvent(void* stream, Event*, unsigned) { return stream ? 0 : kInvalid; }
int cuCtxSynchronize() {
  IN_CONTEXT();
  return 0;
}

int cuMemAlloc_v2(char** address, size_t size) {
  IN_CONTEXT();
  if (size > kMemory - in_use) return kOutOfMemory;
  *address = static_cast<char*>(aligned_alloc(256, size / 256 * 256 + 512));
  memset(*address, 0xcd, size);
  in_use += allocations[*address] = size;
  return 0;
}
int cuMemGetInfo_v2(size_t* left, size_t* total) {
  IN_CONTEXT();
  return *left = kMemory - in_use, *total = kMemory, 0;
}
int cuFuncSetAttribute(void*, int, int bytes) { return bytes <= 99 << 10 ? 0 : kInvalid; }
int cuMemHostAlloc(char** address, size_t size, unsigned) { return cuMemAlloc_v2(address, size); }
int cuMemFree_v2(char* address) {
  IN_CONTEXT();
  if (!allocations.count(address)) return kInvalid;
  in_use -= allocations[address];
  allocations.erase(address);
  return free(address), 0;
}
int cuMemcpyHtoDAsync_v2(void* target, const void* source, size_t size, void*) {
  IN_CONTEXT();
  return allocated(target, size) ? (memcpy(target, source, size), 0) : kInvalid;
}
int cuMemcpyDtoH_v2(void* target, const void* source, size_t size) {
  IN_CONTEXT();
  return allocated(source, size) ? (memcpy(target, source, size), 0) : kInvalid;
}

int cuModuleLoadData(void** module, const char* path) {
  IN_CONTEXT();
  *module = dlopen(path, RTLD_NOW);
  return *module ? 0 : (fault = strdup(dlerror()), kFault);
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = dlsym(module, (std::string(name) + "_unpacked").c_str());
  return *function ? 0 : kInvalid;
}

int cuLaunchKernel(void (*kernel)(void*), unsigned groups, unsigned y, unsigned z, unsigned threads,
                   unsigned rows, unsigned layers, unsigned, void*, void** arguments, void**) {
  IN_CONTEXT();
  if (y * z * rows * layers != 1) return kInvalid;
  auto allowed = [](const runner::Launch&, const char* address, unsigned long size, bool) {
    return allocated(address, size);
  };
  fault = runner::run({groups, threads, kernel, arguments, allowed, nullptr});
  return fault ? kFault : 0;
}
}
