// Fortified builds refuse to jump between stacks.
#undef _FORTIFY_SOURCE
#include "runner.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace runner {
namespace {

constexpr unsigned kMaxThreads = 1024, kSimd = 32;
constexpr size_t kStack = 64 << 10, kShared = 227 << 10;

enum State { kReady, kAtBarrier, kAtExchange, kAside, kDone };

struct Fiber {
  jmp_buf place;
  State state;
  bool started;
  unsigned exchanges;
};

// Read before every memory access, so they are plain globals; one launch runs at a time.
std::mutex one_launch;
const Launch* launch;
Fiber fibers[kMaxThreads];
alignas(64) char stacks[kMaxThreads][kStack];
alignas(64) char shared[kShared];
// Two exchanges' worth, since a lane can run one exchange ahead of the others.
alignas(16) char offers[kMaxThreads / kSimd][2][kSimd][16];
size_t shared_size;
unsigned current_group, current;
jmp_buf scheduler;
const char* failure;
std::minstd_rand orders;

void pause(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].place)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    launch->kernel(launch->arguments);
    pause(kDone);
  }
}

void resume(unsigned thread) {
  current = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].started) _longjmp(fibers[thread].place, 1);
  fibers[thread].started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = kStack;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

// Runs one SIMD group up to a barrier or its end, as far ahead of the others as it can get.
State advance(unsigned first) {
  const unsigned count = std::min(kSimd, launch->threads - first);
  for (;;) {
    const bool backwards = orders() & 16;
    for (unsigned i = 0; i < count && !failure; i++)
      resume(first + (backwards ? count - 1 - i : i));
    const State state = fibers[first].state;
    for (unsigned i = 1; i < count && !failure; i++) {
      if (fibers[first + i].state == state) continue;
      const bool exchanging = state == kAtExchange || fibers[first + i].state == kAtExchange;
      failure = exchanging ? "not every lane reached a SIMD-group call"
                           : "not every thread reached a barrier";
    }
    if (failure || state != kAtExchange) return state;
  }
}

void run_group() {
  std::vector<unsigned> teams((launch->threads + kSimd - 1) / kSimd);
  std::iota(teams.begin(), teams.end(), 0);
  shared_size = 0;
  for (unsigned i = 0; i < launch->threads; i++) fibers[i].exchanges = 0;
  for (const size_t count = teams.size(); !teams.empty() && !failure;) {
    std::shuffle(teams.begin(), teams.end(), orders);
    std::vector<unsigned> left;
    size_t waiting = 0;
    for (unsigned team : teams) {
      const State state = failure ? kDone : advance(team * kSimd);
      waiting += state == kAtBarrier;
      if (state != kDone) left.push_back(team);
    }
    if (!failure && waiting && waiting < count) failure = "not every thread reached a barrier";
    teams.swap(left);
  }
}

template <size_t kSize>
inline bool inside(const char* address, size_t size, const char (&region)[kSize],
                   size_t used = kSize) {
  return address >= region && address + size <= region + used;
}

inline void check(const void* pointer, size_t size, bool write) {
  const char* address = static_cast<const char*>(pointer);
  if (inside(address, size, stacks[current]) || inside(address, size, shared, shared_size)) return;
  if (!write && address >= offers[0][0][0] && address + size <= offers[0][0][0] + sizeof offers)
    return;
  if (launch->allowed(*launch, address, size, write)) return;
  Dl_info module, own;
  if (!write && dladdr(address, &module) && dladdr(&current, &own) &&
      module.dli_fbase != own.dli_fbase)
    return;
  fail(write ? "a kernel wrote outside its buffers" : "a kernel read outside its buffers");
}

}  // namespace

unsigned group() { return current_group; }
unsigned member() { return current; }
unsigned members() { return launch->threads; }
unsigned groups() { return launch->groups; }
void barrier() { pause(kAtBarrier); }
void step_aside() { pause(kAside); }

const void* exchange(const void* mine, unsigned long size) {
  auto& lanes = offers[current / kSimd][fibers[current].exchanges++ % 2];
  memcpy(lanes[current % kSimd], mine, size);
  pause(kAtExchange);
  return lanes;
}

void* threadgroup_memory(unsigned long bytes, int variable) {
  static char* places[64];
  if (!shared_size) std::fill_n(places, 64, nullptr);
  char*& place = places[variable % 64];
  if (place) return place;
  const size_t start = (shared_size + 15) / 16 * 16;
  if (start + bytes > (variable == kDynamic ? kShared : 32768))
    fail("a kernel has more than 32,768 bytes of threadgroup memory");
  shared_size = start + bytes;
  // It starts as garbage: NaN for floats.
  return place = static_cast<char*>(memset(shared + start, 0xff, bytes));
}

void fail(const char* reason) {
  failure = reason;
  _longjmp(scheduler, 1);
}

const char* run(const Launch& given) {
  if (!given.groups || !given.threads || given.threads > kMaxThreads)
    return "a grid is empty, or its threadgroups are too large";
  std::lock_guard<std::mutex> guard(one_launch);
  launch = &given;
  failure = nullptr;
  const bool backwards = orders() & 16;
  for (unsigned i = 0; i < given.groups && !failure; i++) {
    current_group = backwards ? given.groups - 1 - i : i;
    run_group();
  }
  // Fibers that were abandoned halfway start afresh.
  for (Fiber& fiber : fibers) fiber.started &= !failure;
  return failure;
}

}  // namespace runner

// What the compiler's instrumentation calls, under the names that the linker's --wrap gives it.
extern "C" {
#define ACCESS(verb, size, writes)                                             \
  void __wrap___tsan_##verb##size(void* p) { runner::check(p, size, writes); } \
  void __wrap___tsan_unaligned_##verb##size(void* p) { runner::check(p, size, writes); }
#define ACCESSES(size)      \
  ACCESS(read, size, false) \
  ACCESS(write, size, true)
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)
void __wrap___tsan_read_range(void* p, size_t size) { runner::check(p, size, false); }
void __wrap___tsan_write_range(void* p, size_t size) { runner::check(p, size, true); }
void __wrap___tsan_init() {}
#define MOVE(name)                                               \
  void* __wrap_##name(void* to, const void* from, size_t size) { \
    runner::check(from, size, false);                            \
    runner::check(to, size, true);                               \
    return memmove(to, from, size);                              \
  }
#define SET(name)                                         \
  void* __wrap_##name(void* to, int value, size_t size) { \
    runner::check(to, size, true);                        \
    return memset(to, value, size);                       \
  }
MOVE(memcpy)
MOVE(memmove)
MOVE(__tsan_memcpy)
MOVE(__tsan_memmove)
SET(memset)
SET(__tsan_memset)
void __wrap___ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  runner::fail("a kernel made a misaligned access");
}
}
