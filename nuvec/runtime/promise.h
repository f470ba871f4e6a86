// Stands in for a kernel that another thread is still compiling.
#pragma once
#include <atomic>
#include <chrono>
#include <thread>

#include "command.h"

namespace nuvec {

struct Promise {
  std::atomic<bool> settled{false};
  Run run = nullptr;
  void* kernel = nullptr;
  const char* failure = nullptr;

  void settle() { settled.store(true, std::memory_order_release); }
};

inline const char* run_promised(const Command* c) {
  const Promise& promise = *static_cast<const Promise*>(c->kernel);
  while (!promise.settled.load(std::memory_order_acquire))
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  if (promise.failure) return promise.failure;
  Command real = *c;
  real.run = promise.run, real.kernel = promise.kernel;
  return real.run(&real);
}

}  // namespace nuvec
