// Runs a GPU kernel as C++ on the CPU: each thread of a threadgroup is a fiber.
//
// Kernels are compiled with calls before every memory access, so a stray one fails the launch.
#pragma once

namespace runner {

// For a kernel.
unsigned group();
unsigned member();
unsigned members();
unsigned groups();
void barrier();
// Lets the other SIMD groups run. None of them may be on its way to a barrier.
void step_aside();
// Offers `size` bytes (at most 16) to the SIMD group, and returns every lane's, 16 bytes apart.
const void* exchange(const void* mine, unsigned long size);
// The variable of that number in threadgroup memory. CUDA's dynamic one may have 227 KiB.
constexpr int kDynamic = 1 << 20;
void* threadgroup_memory(unsigned long bytes, int variable);
[[noreturn]] void fail(const char* reason);

// For a device.
struct Launch {
  unsigned groups, threads;
  void (*kernel)(void* arguments);
  void* arguments;
  // Whether a thread may touch that memory, which is neither its own nor its threadgroup's.
  bool (*allowed)(const Launch& launch, const char* address, unsigned long size, bool write);
  void* device;
};
// Returns null, or the rule that the kernel broke.
const char* run(const Launch& launch);

inline unsigned shuffle(unsigned word, unsigned lane) {
  if (lane >= 32) fail("a shuffle names a lane outside the SIMD group");
  return static_cast<const unsigned*>(exchange(&word, 4))[4 * lane];
}

inline unsigned ballot(unsigned vote) {
  const unsigned* votes = static_cast<const unsigned*>(exchange(&vote, 4));
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= votes[4 * lane] << lane;
  return bits;
}

}  // namespace runner
