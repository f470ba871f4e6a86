// A stand-in for NVIDIA's driver library. A module is the path of a shared object.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runner.h"

namespace {

enum { kInvalid = 1, kOutOfMemory = 2, kNoContext = 201, kNotReady = 600, kFault = 700 };
constexpr size_t kMemory = size_t(1) << 30;

std::recursive_mutex mutex;
// The launches that used a granule. A workspace holds many arrays, none of which share one.
struct Uses {
  unsigned read, written;
};
constexpr size_t kGranule = 16;
struct Allocation {
  size_t size;
  Uses* uses;
  bool mapped;  // on the host
  const char* start;
};
// Never destroyed, since a thread may still launch at exit.
auto& allocations = *new std::map<const char*, Allocation>;
unsigned launches, window;  // the latest, and the first of those that may run together
size_t in_use;
const char* fault;
const std::string* first_argument;  // of the kernel that runs, which may read it in place
thread_local int contexts;

struct Function {
  void (*kernel)(void*);
  int count, sizes[128];
};
struct Call {
  Function* function;
  unsigned groups, threads;
  std::vector<std::string> arguments;
  bool beside;
};
typedef std::vector<Call> Graph;
struct Stream {
  Graph* graph;  // while it is captured
};

Allocation* allocated(const void* pointer, size_t size) {
  const char* address = static_cast<const char*>(pointer);
  auto next = allocations.upper_bound(address);
  const bool inside =
      next != allocations.begin() && (--next, address + size <= next->first + next->second.size);
  return inside ? &next->second : nullptr;
}

// Kernels run one at a time, but one that may run beside others faults where that would matter.
bool allowed(const runner::Launch&, const char* address, unsigned long size, bool writes) {
  const char* table = first_argument->data();
  if (!writes && table <= address && address + size <= table + first_argument->size()) return true;
  Allocation* found = allocated(address, size);
  if (!found || found->mapped) return found;
  auto earlier = [](unsigned launch) { return window <= launch && launch < launches; };
  const size_t offset = address - found->start;
  for (size_t i = offset / kGranule; i * kGranule < offset + size; i++) {
    Uses& uses = found->uses[i];
    if (earlier(uses.written) || (writes && earlier(uses.read)))
      runner::fail("a kernel races with one that may run beside it");
    unsigned& latest = writes ? uses.written : uses.read;
    if (!earlier(latest)) latest = launches;
  }
  return true;
}

int run(Call& call) {
  std::vector<void*> arguments;
  for (std::string& bytes : call.arguments) arguments.push_back(bytes.data());
  launches++;
  first_argument = &call.arguments.at(0);
  if (!call.beside) window = launches;
  fault = runner::run(
      {call.groups, call.threads, call.function->kernel, arguments.data(), allowed, nullptr});
  return fault ? kFault : 0;
}

int launch(Stream* stream, Function* function, unsigned groups, unsigned threads, void** arguments,
           bool beside) {
  Call call = {function, groups, threads, {}, beside};
  for (int i = 0; i < function->count; i++)
    call.arguments.emplace_back(static_cast<char*>(arguments[i]), function->sizes[i]);
  if (!stream->graph) return run(call);
  return stream->graph->push_back(call), 0;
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
  return *value = attribute == 76 ? 0 : attribute == 97 ? 227 << 10 : 9, 0;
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

int cuStreamCreate(Stream** stream, unsigned) {
  IN_CONTEXT();
  return *stream = new Stream(), 0;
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
  Uses* uses = static_cast<Uses*>(calloc(size / kGranule + 1, sizeof(Uses)));
  allocations[*address] = {size, uses, false, *address};
  in_use += size;
  return 0;
}
int cuMemGetInfo_v2(size_t* left, size_t* total) {
  IN_CONTEXT();
  return *left = kMemory - in_use, *total = kMemory, 0;
}
int cuFuncSetAttribute(void*, int, int bytes) { return bytes <= 227 << 10 ? 0 : kInvalid; }
int cuMemHostAlloc(char** address, size_t size, unsigned) {
  const int status = cuMemAlloc_v2(address, size);
  return status ? status : (allocations[*address].mapped = true, 0);
}
int cuMemFree_v2(char* address) {
  IN_CONTEXT();
  if (!allocations.count(address)) return kInvalid;
  in_use -= allocations[address].size;
  free(allocations[address].uses);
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

int cuStreamWriteValue32_v2(Stream*, unsigned* target, unsigned value, unsigned) {
  IN_CONTEXT();
  return allocated(target, sizeof value) ? (*target = value, 0) : kInvalid;
}

int cuModuleUnload(void* module) {
  IN_CONTEXT();
  return dlclose(module) ? kInvalid : 0;
}
int cuModuleLoadData(void** module, const char* path) {
  IN_CONTEXT();
  *module = dlopen(path, RTLD_NOW);
  return *module ? 0 : (fault = strdup(dlerror()), kFault);
}
int cuModuleGetFunction(Function** function, void* module, const char* name) {
  void* kernel = dlsym(module, (std::string(name) + "_unpacked").c_str());
  void* sizes = dlsym(module, (std::string(name) + "_sizes").c_str());
  if (!kernel) return kInvalid;
  *function = new Function{reinterpret_cast<void (*)(void*)>(kernel)};
  (*function)->count = reinterpret_cast<int (*)(int*)>(sizes)((*function)->sizes);
  return 0;
}

int cuLaunchKernel(Function* function, unsigned groups, unsigned y, unsigned z, unsigned threads,
                   unsigned rows, unsigned layers, unsigned, Stream* stream, void** arguments,
                   void**) {
  IN_CONTEXT();
  return y * z * rows * layers != 1 ? kInvalid
                                    : launch(stream, function, groups, threads, arguments, false);
}
struct Config {
  unsigned groups[3], threads[3], shared_bytes;
  Stream* stream;
};
int cuLaunchKernelEx(const Config* config, Function* function, void** arguments, void**) {
  IN_CONTEXT();
  const bool beside = *static_cast<unsigned*>(arguments[function->count - 1]);
  return launch(config->stream, function, config->groups[0], config->threads[0], arguments, beside);
}

int cuStreamBeginCapture_v2(Stream* stream, int) {
  IN_CONTEXT();
  return stream->graph = new Graph(), 0;
}
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  IN_CONTEXT();
  return *graph = std::exchange(stream->graph, nullptr), 0;
}
int cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph, unsigned long long) {
  return *runnable = new Graph(*graph), 0;
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphLaunch(Graph* graph, Stream*) {
  IN_CONTEXT();
  for (Call& call : *graph) {
    if (int status = run(call)) return status;
  }
  return 0;
}
}
