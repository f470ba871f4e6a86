// The part of the CUDA driver that runs per command, without the GIL.
#pragma once
#include <string.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "command.h"
#include "overlap.h"
#include "spin.h"

namespace nuvec {
namespace cuda {

// In the order of FUNCTIONS in stream.pyx.
struct Api {
  int (*push)(void* context);
  int (*pop)(void** context);
  int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned shared, void* stream, void** arguments, void** extra);
  int (*to_device)(void* target, const void* source, size_t bytes, void* stream);
  int (*to_host)(void* target, const void* source, size_t bytes);
  int (*record)(void* event, void* stream);
  int (*query)(void* event);
  int (*follow)(void* stream, void* event, unsigned flags);
  int (*explain)(int status, const char** text);
  int (*begin_capture)(void* stream, int mode);
  int (*end_capture)(void* stream, void** graph);
  int (*instantiate)(void** runnable, void* graph, unsigned long long flags);
  int (*destroy_graph)(void* graph);
  int (*replay)(void* runnable, void* stream);
  int (*write_word)(void* stream, void* address, unsigned value, unsigned flags);
};

// See tasks.h.
struct TaskTable {
  uint64_t count = 0, groups = 0, words[4096];
};

struct Lane {
  void* handle;
  Window window;
  TaskTable tasks;
};
// While this thread captures a graph, where its launches go.
inline thread_local Lane* capturing = nullptr;

constexpr int kEvents = 64, kNotReady = 600;

class Stream {
 public:
  Api api;
  Lane own;
  void *context, *events[kEvents];
  std::mutex in_library;

  Lane& lane() { return capturing ? *capturing : own; }

  // The CUDA stream, for work that waits for all before it.
  void* in_order() {
    lane().window.close();
    return lane().handle;
  }

  // Runs `call` in this GPU's context, and leaves the thread's own context as it was.
  template <typename Call>
  int within(Call call) const {
    int status = api.push(context);
    if (status) return status;
    status = call();
    void* ours;
    api.pop(&ours);
    return status;
  }

  // Null for success, and otherwise a text that is valid until this thread's next failure.
  const char* failure(int status) const {
    if (!status) return nullptr;
    static thread_local std::string message;
    const char* text = nullptr;
    api.explain(status, &text);
    message = std::string("[eval] CUDA reports: ") + (text ? text : "an unknown error") + ".";
    return message.c_str();
  }

  // An event that is recorded again before it was seen to pass only makes a wait longer.
  void fence(uint64_t ticket) {
    std::lock_guard<std::mutex> guard(mutex_);
    if (int status = within([&] { return api.record(events[recorded_ % kEvents], in_order()); }))
      broken_ = status;
    tickets_[recorded_++ % kEvents] = ticket;
    if (recorded_ - passed_ > kEvents) passed_++;
  }

  uint64_t finished() {
    std::lock_guard<std::mutex> guard(mutex_);
    while (passed_ < recorded_ && !broken_) {
      int status = within([&] { return api.query(events[passed_ % kEvents]); });
      if (status == kNotReady) break;
      if (status) broken_ = status;
      if (!status) finished_ = tickets_[passed_++ % kEvents];
    }
    return finished_;
  }

  // A fault on the GPU ends its context for good, so the failure stays.
  const char* broken() {
    std::lock_guard<std::mutex> guard(mutex_);
    return failure(broken_);
  }

  void give_up(int status) {
    std::lock_guard<std::mutex> guard(mutex_);
    broken_ = status;
  }

  // Polls, since CUDA's own waits cannot be interrupted: busily at first, as most waits are short.
  bool wait(uint64_t ticket, int milliseconds) {
    auto done = [&] { return finished() >= ticket || broken(); };
    if (ticket != long_wait_ && spin_until(done, 25000)) return true;
    long_wait_ = ticket;
    auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    while (!done()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
  }

  // On the default stream, which does not wait for ours.
  const char* download(void* target, const void* source, size_t bytes) const {
    return failure(within([&] { return bytes ? api.to_host(target, source, bytes) : 0; }));
  }

 private:
  std::mutex mutex_;
  uint64_t tickets_[kEvents] = {}, recorded_ = 0, passed_ = 0, finished_ = 0;
  std::atomic<uint64_t> long_wait_{0};
  int broken_ = 0;
};

// From cuda.h, with the attribute that lets a launch overlap the kernel before it.
struct LaunchAttribute {
  int id = 6;
  alignas(8) int value[16] = {1};
};
struct LaunchConfig {
  unsigned groups[3], threads[3], shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned count;
};

// What a command's `kernel` points to.
struct Launch {
  Stream* stream;
  void* function;
  // Dynamic shared memory, and how many arguments follow the buffers. They lie 8 bytes apart.
  uint64_t shared_bytes, arguments;
  // For a kernel that waits for its predecessor by itself, and so may start early; otherwise null.
  int (*launch_early)(const LaunchConfig*, void* function, void** arguments, void** extra);
};
struct Stamp {
  Stream* stream;
  void* event;
};
struct EarlyUpload {
  Stream* stream;
  void *side, *arrival;  // a stream and an event of its own
};
struct Multiply {
  Stream* stream;
  int (*call)(void* handle, void* operation, const void* alpha, const void* a, void* a_layout,
              const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
              void* d, void* d_layout, const void* algorithm, void* workspace, size_t bytes,
              void* stream);
  void *handle, *operation, *a_layout, *b_layout, *out_layout;
  uint64_t one, beta;
  int (*set_attribute)(void* operation, int which, const void* value, size_t bytes);  // with a bias
  uint64_t workspace_bytes, algorithm[8];
};
struct Convolve {
  Stream* stream;
  int (*set_stream)(void* handle, void* stream);
  int (*call)(void* handle, const void* alpha, void* a_layout, const void* a, void* b_layout,
              const void* b, void* operation, int algorithm, void* workspace, size_t bytes,
              const void* beta, void* out_layout, void* out);
  void *handle, *a_layout, *b_layout, *operation, *out_layout;
  uint64_t algorithm, workspace_bytes;
};
struct Transform {
  Stream* stream;
  int (*set_work_area)(int plan, void* area);
  int (*call)(int plan, void* input, void* output, int direction);
  int64_t plan, inverse;
};

// A function of cuSOLVER or cuBLAS, called once for each matrix. Each argument is a word: a value,
// or where `buffers` has its bit a binding, which moves by its stride.
struct Routine {
  static constexpr int kArguments = 16;
  Stream* stream;
  void* call;
  int64_t matrices, buffers, values[kArguments], strides[kArguments];
};

struct Exchange {
  Stream* stream;
  void *call, *comm;
  int64_t form, count, type, detail;  // detail: the reduction, or the peer
};

inline const char* run_launch(const Command* c) {
  const Launch& kernel = *static_cast<const Launch*>(c->kernel);
  Stream& s = *kernel.stream;
  void *buffers[kMaxBindings], *arguments[kMaxBindings + 65];
  for (int i = 0; i < c->count; i++) {
    buffers[i] = c->buffer(i);
    arguments[i] = buffers + i;
  }
  for (uint64_t i = 0; i < kernel.arguments; i++) arguments[c->count + i] = c->params + 8 * i;
  // Our own kernels have one more argument.
  unsigned beside = kernel.launch_early && s.lane().window.admit(c);
  arguments[c->count + kernel.arguments] = &beside;
  return s.failure(s.within([&] {
    if (kernel.launch_early) {
      const LaunchAttribute early;
      const LaunchConfig config = {{c->groups[0], c->groups[1], c->groups[2]},
                                   {c->threads[0], c->threads[1], c->threads[2]},
                                   unsigned(kernel.shared_bytes),
                                   s.lane().handle,
                                   &early,
                                   1};
      return kernel.launch_early(&config, kernel.function, arguments, nullptr);
    }
    return s.api.launch(kernel.function, c->groups[0], c->groups[1], c->groups[2], c->threads[0],
                        c->threads[1], c->threads[2], kernel.shared_bytes, s.in_order(), arguments,
                        nullptr);
  }));
}

// The source is pageable, so CUDA has read it by the time the call returns.
inline const char* run_upload(const Command* c) {
  Stream& s = **static_cast<Stream**>(c->kernel);
  return s.failure(s.within(
      [&] { return s.api.to_device(c->buffer(1), c->buffer(0), c->as<int64_t>(), s.in_order()); }));
}

inline const char* run_early_upload(const Command* c) {
  const EarlyUpload& u = *static_cast<const EarlyUpload*>(c->kernel);
  Stream& s = *u.stream;
  return s.failure(s.within([&] {
    int status = s.api.to_device(c->buffer(1), c->buffer(0), c->as<int64_t>(), u.side);
    if (!status) status = s.api.record(u.arrival, u.side);
    return status ? status : s.api.follow(s.in_order(), u.arrival, 0);
  }));
}

inline const char* run_stamp(const Command* c) {
  const Stamp& stamp = *static_cast<const Stamp*>(c->kernel);
  Stream& s = *stamp.stream;
  return s.failure(s.within([&] { return s.api.record(stamp.event, s.in_order()); }));
}

inline const char* run_fence(const Command* c) {
  (*static_cast<Stream**>(c->kernel))->fence(c->ticket);
  return nullptr;
}

inline const char* library_failure(const char* opening, int status) {
  static thread_local std::string message;
  if (status) message = opening + (" failed with status " + std::to_string(status)) + ".";
  return status ? message.c_str() : nullptr;
}

// Buffers: a, b, any bias or matrix C, the output, and the workspace if the algorithm has one.
inline const char* run_multiply(const Command* c) {
  const Multiply& m = *static_cast<const Multiply*>(c->kernel);
  // Wide enough for complex128.
  alignas(16) const uint64_t one[2] = {m.one, 0}, beta[2] = {m.beta, 0};
  const int kBiasPointer = 8;
  void *const added = c->buffer(2), *const out = c->buffer(3);
  // The descriptor holds the bias, and one thread may capture a graph while another launches.
  const std::lock_guard<std::mutex> guard(m.stream->in_library);
  int status = m.stream->within([&] {
    if (int refused = m.set_attribute ? m.set_attribute(m.operation, kBiasPointer, &added, 8) : 0)
      return refused;
    return m.call(m.handle, m.operation, one, c->buffer(0), m.a_layout, c->buffer(1), m.b_layout,
                  beta, m.beta ? added : out, m.out_layout, out, m.out_layout, m.algorithm,
                  c->count > 4 ? c->buffer(4) : nullptr, m.workspace_bytes, m.stream->in_order());
  });
  return library_failure("[matmul] cuBLASLt", status);
}

// Buffers: the two inputs, the output and the workspace.
inline const char* run_convolve(const Command* c) {
  const Convolve& v = *static_cast<const Convolve*>(c->kernel);
  const float one = 1, zero = 0;
  // One thread may capture a graph while another launches.
  const std::lock_guard<std::mutex> guard(v.stream->in_library);
  return library_failure("[conv] cuDNN", v.stream->within([&] {
    if (int status = v.set_stream(v.handle, v.stream->in_order())) return status;
    return v.call(v.handle, &one, v.a_layout, c->buffer(0), v.b_layout, c->buffer(1), v.operation,
                  v.algorithm, c->buffer(3), v.workspace_bytes, &zero, v.out_layout, c->buffer(2));
  }));
}

// Buffers: the input, the output and the workspace.
inline const char* run_transform(const Command* c) {
  const Transform& t = *static_cast<const Transform*>(c->kernel);
  return library_failure("[fft] cuFFT", t.stream->within([&] {
    t.stream->in_order();
    const int status = t.set_work_area(t.plan, c->buffer(2));
    return status ? status : t.call(t.plan, c->buffer(0), c->buffer(1), t.inverse ? 1 : -1);
  }));
}

// A function ignores the words beyond its own arguments, and the upper half of one for an int.
template <size_t... kAll>
inline int call_with_words(void* function, const int64_t* words, std::index_sequence<kAll...>) {
  return reinterpret_cast<int (*)(decltype(kAll)...)>(function)(words[kAll]...);
}

inline const char* run_routine(const Command* c) {
  const Routine& r = *static_cast<const Routine*>(c->kernel);
  return library_failure("[linalg] cuSOLVER or cuBLAS", r.stream->within([&] {
    r.stream->in_order();
    int status = 0;
    for (int64_t matrix = 0; matrix < r.matrices && !status; matrix++) {
      int64_t words[Routine::kArguments];
      for (int i = 0; i < Routine::kArguments; i++) {
        const bool bound = r.buffers >> i & 1;
        words[i] = bound ? int64_t(c->buffer(r.values[i]) + matrix * r.strides[i]) : r.values[i];
      }
      status = call_with_words(r.call, words, std::make_index_sequence<Routine::kArguments>());
    }
    return status;
  }));
}

// Buffers: what is sent, unless this only receives, and the result.
inline const char* run_exchange(const Command* c) {
  const Exchange& e = *static_cast<const Exchange*>(c->kernel);
  auto call = [&](auto... given) {
    typedef int Function(decltype(given)..., void* comm, void* stream);
    return reinterpret_cast<Function*>(e.call)(given..., e.comm, e.stream->in_order());
  };
  const size_t count = e.count;
  return library_failure("[distributed] NCCL", e.stream->within([&] {
    if (e.form == 0) return call(c->buffer(0), c->buffer(1), count, int(e.type), int(e.detail));
    if (e.form == 1) return call(c->buffer(0), c->buffer(1), count, int(e.type));
    return call(c->buffer(0), count, int(e.type), int(e.detail));
  }));
}

}  // namespace cuda
}  // namespace nuvec
