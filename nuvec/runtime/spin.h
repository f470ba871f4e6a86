// Short busy waits, for hand-overs that usually come sooner than a sleeping thread would wake.
#pragma once
#include <chrono>

namespace nuvec {

// Returns whether `ready()` held within about that many microseconds.
template <typename Ready>
bool spin_until(Ready ready, int microseconds) {
  if (ready()) return true;
  auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
  do {
    for (int i = 0; i < 16; i++) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace nuvec
