// Threads with a stack of our own choosing. macOS's default of 512 KiB is too small for LAPACK.
#pragma once
#include <pthread.h>

namespace nuvec {

// Runs `body(context)` on a thread that nobody joins. Returns whether it has started.
inline bool start_thread(void* (*body)(void*), void* context) {
  pthread_attr_t options;
  pthread_t thread;
  if (pthread_attr_init(&options)) return false;
  pthread_attr_setstacksize(&options, 8 << 20);
  pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
  const bool started = !pthread_create(&thread, &options, body, context);
  pthread_attr_destroy(&options);
  return started;
}

}  // namespace nuvec
