// The record of one kernel launch. It is plain data, so that a thread without the GIL can run it.
#pragma once
#include "block.h"

namespace nuvec {

struct Command;

// Runs or launches a command. Returns null, or the reason for a failure. A want of memory starts
// with "MemoryError: ".
typedef const char* (*Run)(const Command*);

struct Binding {
  Block* block;
  int64_t offset;  // bytes
};

struct Command {
  Command* next;
  Run run;
  void* kernel;  // whatever `run` needs to know, such as a driver's function handle
  uint64_t ticket;
  int64_t work;  // about how long it takes, in bytes moved
  uint32_t groups[3];
  uint32_t threads[3];
  uint64_t reads, writes;   // one bit per binding
  const uint64_t* sources;  // per binding, the reads that it depends on; or null for all
  int32_t count;
  int32_t param_bytes;
  Binding* bindings;
  char* params;

  template <typename T = char>
  T* buffer(int64_t i) const {
    return reinterpret_cast<T*>(bindings[i].block->address + bindings[i].offset);
  }
  template <typename T>
  const T& as() const {
    return *reinterpret_cast<const T*>(params);
  }
};

// One kernel takes at most this many buffers; Metal has 31 slots, and parameters take two.
constexpr int kMaxBindings = 29;

}  // namespace nuvec
