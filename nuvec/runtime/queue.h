// A device's commands, in order, and the thread that runs them.
//
// Tickets number the commands from 1. `append`, `flush` and `take` need the GIL; the rest does not.
#pragma once
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "command.h"
#include "spin.h"
#include "thread.h"

namespace nuvec {

class Queue {
 public:
  uint64_t submitted = 0;

  uint64_t completed() const { return completed_.load(std::memory_order_acquire); }

  // Whether the worker has nothing to do, so that the caller may run what is pending itself.
  bool idle() const { return completed() == handed_over_; }

  uint64_t pending() const { return submitted - handed_over_; }

  // A new last command, which the caller fills in before it lets go of the GIL.
  Command* append(int count, int param_bytes) {
    void* memory = room(sizeof(Command) + count * sizeof(Binding) + param_bytes);
    Command* command = new (memory) Command();
    command->count = count;
    command->param_bytes = param_bytes;
    command->bindings = reinterpret_cast<Binding*>(command + 1);
    command->params = reinterpret_cast<char*>(command->bindings + count);
    command->ticket = ++submitted;
    pending_.add(command, command);
    return command;
  }

  // After this, `append` cannot fail for that many commands with so many bytes of arguments.
  void reserve(int64_t commands, int64_t bytes) {
    const size_t size = commands * (sizeof(Command) + 16) + bytes;
    char* first = static_cast<char*>(room(size));
    slabs_.back().used = first - slabs_.back().bytes.get();
  }

  // The latest failure since this was last called, or null.
  const char* take_failure() { return failure_.exchange(nullptr); }

  // Hands the pending commands to the worker.
  void flush() {
    if (!pending_.first) return;
    auto body = [](void* queue) -> void* { return static_cast<Queue*>(queue)->work(), nullptr; };
    if (!started_ && !start_thread(body, this)) throw std::bad_alloc();
    started_ = true;
    std::lock_guard<std::mutex> guard(mutex_);
    shared_.add(pending_.first, pending_.last);
    pending_ = List();
    handed_over_ = submitted;
    offered_.store(true, std::memory_order_release);
    arrival_.notify_one();
  }

  // Takes the pending commands, for the caller to `execute`. Only when idle.
  Command* take() {
    Command* first = pending_.first;
    pending_ = List();
    handed_over_ = submitted;
    return first;
  }

  // Drops the pending commands of a queue that never runs any.
  void discard() {
    take();
    completed_ = submitted;
  }

  void execute(Command* command) {
    // A list that was flushed while its predecessor runs on a calling thread waits its turn.
    if (command) {
      while (!wait(command->ticket - 1, 1000)) {}
    }
    while (command) {
      run(command);
      const uint64_t ticket = std::exchange(command, command->next)->ticket;
      completed_.store(ticket);
      if (ticket >= wanted_.load()) wake();
    }
  }

  // Returns whether `ticket` completed within the time.
  bool wait(uint64_t ticket, int milliseconds) {
    auto done = [&] { return completed_.load() >= ticket; };
    if (spin_until(done, 20)) return true;
    auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      if (ticket < wanted_.load()) wanted_.store(ticket);
      if (done()) return true;
      if (progress_.wait_until(lock, deadline) == std::cv_status::timeout) return done();
    }
  }

  // A queue for the child of a fork, which has lost the worker. Only when all is complete.
  Queue* successor() const {
    Queue* fresh = new Queue();
    fresh->submitted = fresh->handed_over_ = submitted;
    fresh->completed_ = submitted;
    return fresh;
  }

 private:
  struct List {
    Command* first = nullptr;
    Command* last = nullptr;
    void add(Command* from, Command* to) {
      (first ? last->next : first) = from;
      last = to;
    }
  };

  // Commands lie in slabs that only the appending thread writes, so that the two threads share no
  // allocator and few cache lines.
  struct Slab {
    std::unique_ptr<char[]> bytes;
    size_t size, used;
    uint64_t last_ticket;
  };

  void* room(size_t size) {
    size = (size + 15) / 16 * 16;
    if (slabs_.empty() || slabs_.back().used + size > slabs_.back().size) {
      Slab next = {};
      for (; !slabs_.empty() && slabs_.front().last_ticket <= completed(); slabs_.pop_front())
        next = std::move(slabs_.front());
      if (next.size < size) {
        next.size = std::max<size_t>(size, 1 << 14);
        next.bytes.reset(new char[next.size]);
      }
      next.used = 0;
      slabs_.push_back(std::move(next));
    }
    Slab& slab = slabs_.back();
    slab.last_ticket = submitted + 1;
    return slab.bytes.get() + std::exchange(slab.used, slab.used + size);
  }

  static const char* first_poison(const Command* command, uint64_t bindings) {
    const char* poison = nullptr;
    for (; bindings && !poison; bindings &= bindings - 1)
      poison = command->bindings[__builtin_ctzll(bindings)].block->poison;
    return poison;
  }

  // A failure passes from a command's inputs to the outputs that depend on them.
  void run(const Command* command) {
    const char *poison = first_poison(command, command->reads), *inherited[64];
    bool wanted = !poison;
    for (uint64_t left = command->writes; left; left &= left - 1) {
      const int i = __builtin_ctzll(left);
      inherited[i] =
          poison && command->sources ? first_poison(command, command->sources[i]) : poison;
      wanted |= !inherited[i];
    }
    const char* failure = wanted ? command->run(command) : nullptr;
    if (failure) {
      // The text is never freed: any number of blocks may come to point at it.
      failure = strdup(failure);
      failure_ = failure = failure ? failure : "MemoryError: [eval] The CPU ran out of memory.";
    }
    for (uint64_t left = command->writes; left; left &= left - 1) {
      const int i = __builtin_ctzll(left);
      Block* block = command->bindings[i].block;
      poison = inherited[i] ? inherited[i] : failure;
      if (block->poison != poison) block->poison = poison;
    }
  }

  void wake() {
    std::lock_guard<std::mutex> guard(mutex_);
    wanted_.store(UINT64_MAX);
    progress_.notify_all();
  }

  void work() {
    for (;;) {
      spin_until([&] { return offered_.load(std::memory_order_acquire); }, 100);
      std::unique_lock<std::mutex> lock(mutex_);
      arrival_.wait(lock, [&] { return shared_.first != nullptr; });
      Command* first = shared_.first;
      shared_ = List();
      offered_.store(false, std::memory_order_relaxed);
      lock.unlock();
      execute(first);
    }
  }

  std::deque<Slab> slabs_;
  List pending_;
  uint64_t handed_over_ = 0;
  bool started_ = false;
  alignas(64) std::atomic<bool> offered_{false};
  List shared_;
  alignas(64) std::atomic<uint64_t> completed_{0};
  std::atomic<uint64_t> wanted_{UINT64_MAX};  // the earliest ticket that a sleeper waits for
  std::atomic<const char*> failure_{nullptr};
  alignas(64) std::mutex mutex_;
  std::condition_variable arrival_, progress_;
};

}  // namespace nuvec
