// The contents of a command buffer, which `commands.mm` encodes and `execute.mm` runs.
#pragma once
#include <vector>

#include "device.h"

constexpr int kSlots = 31;

struct Slot {
  Allocation* buffer = nullptr;
  size_t offset = 0;
  std::vector<char> bytes;
};

struct Operation {
  enum { kDispatch, kBarrier, kWait, kSignal } kind;
  long encoder = 0;
  const Reflection* kernel = nullptr;
  std::vector<Slot> slots;
  unsigned groups = 0, threads = 0;
  SoftwareEvent* event = nil;
  uint64_t value = 0;
};

struct Work {
  std::vector<Operation> operations;
  long number = 0;            // in the order of committing
  long completed_before = 0;  // how many had completed when this one was committed
};

// Returns the reason for a failure, or an empty string.
std::string execute(const Work& work);
