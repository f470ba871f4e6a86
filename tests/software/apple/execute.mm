// Runs a command buffer, and looks for accesses that nothing orders.
#include <algorithm>
#include <map>

#include "../runner.h"
#include "work.h"

namespace {

// The bytes that one dispatch has read, or written, through one argument.
struct Access {
  const char *low = nullptr, *high = nullptr;
  bool write = false;
  long encoder = 0, work = 0, serial = 0;
};

struct Window {
  const char *start, *end;
  bool writable, is_buffer;
  Access read, written;
};

// Accesses that a later dispatch could overtake.
std::vector<Access> unordered;
long serial;
// For each signal, the serial number of the last dispatch before it.
std::map<std::pair<SoftwareEvent*, uint64_t>, long> signals;

template <typename Predicate>
void order(Predicate is_ordered) {
  unordered.erase(std::remove_if(unordered.begin(), unordered.end(), is_ordered), unordered.end());
}

// Blocks of one buffer overlap as windows. An access belongs to the nearest one that allows it.
bool allowed(const runner::Launch& launch, const char* address, unsigned long size, bool write) {
  Window* nearest = nullptr;
  for (Window& w : *static_cast<std::vector<Window>*>(launch.device)) {
    if (address >= w.start && address + size <= w.end && (w.writable || !write) &&
        (!nearest || w.start > nearest->start))
      nearest = &w;
  }
  if (!nearest) return false;
  Access& access = write ? nearest->written : nearest->read;
  access.low = access.low ? std::min(access.low, address) : address;
  access.high = std::max(access.high, address + size);
  return true;
}

const char* dispatch(const Operation& operation, long work) {
  std::vector<Window> windows;
  void* slots[kSlots] = {};
  for (unsigned long i = 0; i < operation.kernel->count; i++) {
    const auto& argument = operation.kernel->arguments[i];
    const Slot& slot = operation.slots[argument.slot];
    if (slot.buffer && !slot.buffer->alive)
      return "a buffer was released before its command buffer completed";
    const char* start = slot.buffer ? slot.buffer->start : slot.bytes.data();
    windows.push_back({start + slot.offset,
                       start + (slot.buffer ? slot.buffer->length : slot.bytes.size()),
                       slot.buffer && argument.writable, slot.buffer != nullptr});
    slots[argument.slot] = const_cast<char*>(start + slot.offset);
  }
  if (const char* failure = runner::run(
          {operation.groups, operation.threads, operation.kernel->call, slots, allowed, &windows}))
    return failure;
  std::vector<Access> made;
  serial++;
  for (const Window& w : windows) {
    if (w.is_buffer && w.read.low)
      made.push_back({w.read.low, w.read.high, false, operation.encoder, work, serial});
    if (w.written.low)
      made.push_back({w.written.low, w.written.high, true, operation.encoder, work, serial});
  }
  for (const Access& a : made) {
    for (const Access& b : unordered) {
      if (!(a.write || b.write) || a.high <= b.low || b.high <= a.low) continue;
      return a.encoder == b.encoder ? "dependent dispatches have no barrier between them"
                                    : "dependent encoders have no event between them";
    }
  }
  unordered.insert(unordered.end(), made.begin(), made.end());
  return nullptr;
}

const char* run(const Operation& operation, long work) {
  switch (operation.kind) {
    case Operation::kDispatch:
      return dispatch(operation, work);
    case Operation::kBarrier:
      order([&](const Access& access) { return access.encoder == operation.encoder; });
      return nullptr;
    case Operation::kSignal:
      [operation.event setSignaledValue:operation.value];
      signals[{operation.event, operation.value}] = serial;
      return nullptr;
    case Operation::kWait:
      if (operation.event->signaled < operation.value)
        return "a command buffer would wait for an event for ever";
      const long passed = signals[{operation.event, operation.value}];
      order([&](const Access& access) { return access.serial <= passed; });
      return nullptr;
  }
}

}  // namespace

std::string execute(const Work& work) {
  order([&](const Access& access) { return access.work <= work.completed_before; });
  for (const Operation& operation : work.operations) {
    // As may happen on a real GPU, a command buffer that fails signals nothing.
    if (operation.kind == Operation::kDispatch && controls.fail_next.exchange(0))
      return "Insufficient Memory";
    if (const char* rule = run(operation, work.number)) return violation(rule), rule;
  }
  return "";
}
