// A piece of memory on one device, as commands see it.
#pragma once
#include <stdint.h>

namespace nuvec {

struct Block {
  char* address;
  int64_t start, size;  // of its bytes, from `address` on. Only a part of a block starts after 0.
  int64_t counted;      // of memory that is not ours: the bytes that count as active
  uint64_t written;     // ticket of the last command that writes it
  uint64_t used;        // once released: no command with a later ticket touches it
  uint64_t idle_since;  // once released: the allocator's clock at that moment
  const char* poison;   // why its contents are invalid, or null
};

// The bytes of a block, for finding which commands must wait for each other.
struct Span {
  const char *begin, *end;

  bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
};

inline Span span_of(const Block* block) {
  return {block->address + block->start, block->address + block->start + block->size};
}

}  // namespace nuvec
