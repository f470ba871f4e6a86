#include "pool.h"

#include <pthread.h>
#include <stdlib.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <new>
#include <thread>

#include "spin.h"
#include "thread.h"

namespace nuvec {
namespace {

// Threads claim tasks one at a time, and the caller waits only for tasks that were claimed. So a
// helper that is asleep, or has lost its core, delays nothing that it has not started.
struct Pool {
  alignas(64) std::atomic<long> unclaimed{0};
  alignas(64) std::atomic<long> unfinished{0};
  // A thread reads these only after a claim, when they cannot change.
  alignas(64) long tasks = 0;
  long count = 0, grain = 0;
  void (*body)(void*, long, long) = nullptr;
  void* context = nullptr;
  std::atomic<int> sleepers{0};
  std::atomic<bool> exhausted{false};
  std::mutex mutex;
  std::condition_variable arrival;

  void help() {
    long left = unclaimed.load();
    while (left > 0) {
      if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
      try {
        const long first = (tasks - left) * grain;
        body(context, first, std::min(first + grain, count));
      } catch (const std::bad_alloc&) {
        exhausted = true;
      }
      unfinished.fetch_sub(1);
      left = unclaimed.load();
    }
  }

  void serve() {
    auto offered = [&] { return unclaimed.load() > 0; };
    for (;;) {
      if (!spin_until(offered, 200)) {
        std::unique_lock<std::mutex> lock(mutex);
        sleepers++;
        arrival.wait(lock, offered);
        sleepers--;
      }
      help();
    }
  }
};

int threads = 1;
thread_local bool is_alone = false;
Pool* pool = nullptr;  // never freed: its threads outlive everything

Pool& started_pool() {
  if (!pool) {
    // The child of a fork has none of the threads, and starts its own.
    static int registered = pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });
    (void)registered;
    pool = new Pool();
    auto body = [](void* served) -> void* { return static_cast<Pool*>(served)->serve(), nullptr; };
    // With fewer threads than asked for, the same tasks still get done.
    for (int i = 1; i < threads && start_thread(body, pool); i++) {}
  }
  return *pool;
}

}  // namespace

Alone::Alone() { is_alone = true; }
Alone::~Alone() { is_alone = false; }

int thread_count() { return is_alone ? 1 : threads; }

void run_pieces(long count, long grain, void (*body)(void*, long, long), void* context) {
  grain = std::max(grain, 1l);
  if (count <= grain || is_alone) return body(context, 0, count);
  Pool& p = started_pool();
  p.tasks = (count + grain - 1) / grain;
  p.count = count;
  p.grain = grain;
  p.body = body;
  p.context = context;
  p.unfinished = p.tasks;
  p.unclaimed = p.tasks;
  if (p.sleepers.load()) {
    std::lock_guard<std::mutex> guard(p.mutex);
    p.arrival.notify_all();
  }
  p.help();
  while (!spin_until([&] { return p.unfinished.load() == 0; }, 50)) std::this_thread::yield();
  if (p.exhausted.exchange(false)) throw std::bad_alloc();
}

// A line that holds the size comes first. ThreadSanitizer cannot follow the C library's clean-up of
// a `thread_local` with a destructor, so this uses a key.
void* thread_memory(size_t bytes) {
  static const pthread_key_t key = [] {
    pthread_key_t made;
    if (pthread_key_create(&made, free)) throw std::bad_alloc();
    return made;
  }();
  void* start = pthread_getspecific(key);
  if (!start || bytes > *static_cast<size_t*>(start)) {
    void* larger;
    if (posix_memalign(&larger, 64, 64 + bytes)) throw std::bad_alloc();
    if (pthread_setspecific(key, larger)) free(larger), throw std::bad_alloc();
    free(start);
    *static_cast<size_t*>(start = larger) = bytes;
  }
  return static_cast<char*>(start) + 64;
}

}  // namespace nuvec

extern "C" __attribute__((visibility("default"))) void nuvec_set_threads(int count) {
  nuvec::threads = count;
}
