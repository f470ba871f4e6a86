// Which kernels may run beside those that were launched just before them.
//
// A kernel that waits for its predecessor opens a window, and lets the next one start only after
// that wait. So a kernel that shares no written memory with the window needs to wait for nothing.
#pragma once
#include "command.h"

namespace nuvec {
namespace cuda {

class Window {
 public:
  // Whether `command` may join the window. Otherwise it opens a new one.
  bool admit(const Command* command) {
    // A large grid has too little to gain.
    bool joins = open_ && used_ + command->count <= kUses && command->groups[0] <= 4096;
    for (int i = 0; i < command->count && joins; i++) joins = !collides(use(command, i));
    if (!joins) used_ = 0;
    for (int i = 0; i < command->count; i++) uses_[used_++] = use(command, i);
    open_ = true;
    return joins;
  }

  // For any other work on the stream.
  void close() { open_ = false; }

 private:
  struct Use {
    Span span;
    bool writes;
  };
  static constexpr int kUses = 96;

  static Use use(const Command* command, int i) {
    return {span_of(command->bindings[i].block), (command->writes >> i & 1) != 0};
  }

  bool collides(Use other) const {
    for (int i = 0; i < used_; i++) {
      if (uses_[i].span.overlaps(other.span) && (uses_[i].writes || other.writes)) return true;
    }
    return false;
  }

  Use uses_[kUses];
  int used_ = 0;
  bool open_ = false;
};

}  // namespace cuda
}  // namespace nuvec
