// The one thread pool. Only the thread that is running the CPU's queue starts work on it.
#pragma once
#include <stddef.h>

namespace nuvec {

int thread_count();

void* thread_memory(size_t bytes);

// While it lives, this thread runs each `parallel_for` by itself, as one piece, and counts as
// the only thread.
struct Alone {
  Alone();
  ~Alone();
};

void run_pieces(long count, long grain, void (*body)(void*, long, long), void* context);

// Calls `body(first, last)` over [0, count) in pieces of `grain`, whatever the number of threads,
// and waits for all. The call goes through a pointer, so that `body` is compiled only once.
template <typename Body>
void parallel_for(long count, long grain, Body body) {
  run_pieces(
      count, grain, [](void* p, long first, long last) { (*static_cast<Body*>(p))(first, last); },
      &body);
}

}  // namespace nuvec
