// The one thread pool. Only the thread that is running the CPU's queue starts work on it.
#pragma once
#include <stddef.h>

namespace nuvec {

int thread_count();

// Calls `task(context, i)` for each i below `count`, on any of the threads, and waits for all.
void run_tasks(long count, void (*task)(void*, long), void* context);

void* thread_memory(size_t bytes);

// Calls `body(first, last)` over [0, count) in pieces of `grain`, whatever the number of threads.
template <typename Body>
void parallel_for(long count, long grain, Body body) {
  if (grain < 1) grain = 1;
  if (count <= grain) return body(0, count);
  auto piece = [&](long i) {
    body(i * grain, count - i * grain < grain ? count : (i + 1) * grain);
  };
  run_tasks((count + grain - 1) / grain,
            [](void* p, long i) { (*static_cast<decltype(piece)*>(p))(i); }, &piece);
}

}  // namespace nuvec
