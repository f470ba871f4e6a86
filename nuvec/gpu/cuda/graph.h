// Commands over fixed addresses as a CUDA graph, which one call launches.
#pragma once
#include "stream.h"

namespace nuvec {
namespace cuda {

// The graph of the commands from `first` on, or null if they cannot be one. They are captured on
// `spare`, an idle stream, so the worker may go on launching meanwhile.
inline void* capture(Stream* s, void* spare, const Command* first) {
  for (const Command* c = first; c; c = c->next) {
    if (c->run != run_launch && c->run != run_multiply) return nullptr;
  }
  void *graph = nullptr, *runnable = nullptr;
  s->within([&] {
    constexpr int kRelaxed = 2;
    if (s->api.begin_capture(spare, kRelaxed)) return 0;
    Lane lane = {spare};
    capturing = &lane;
    const char* failure = nullptr;
    for (const Command* c = first; c && !failure; c = c->next) failure = c->run(c);
    capturing = nullptr;
    if (s->api.end_capture(spare, &graph)) return 0;
    if (failure || s->api.instantiate(&runnable, graph, 0)) runnable = nullptr;
    return s->api.destroy_graph(graph);
  });
  return runnable;
}

struct Replay {
  Stream* stream;
  void* runnable;
};

// The parameter counts the leading buffers, which are read. The others are written, and all of them
// fail together.
inline const char* run_replay(const Command* c) {
  const Replay& replay = *static_cast<const Replay*>(c->kernel);
  Stream& s = *replay.stream;
  const int64_t read = c->as<int64_t>();
  const char* poison = nullptr;
  for (int i = 0; i < read && !poison; i++) poison = c->bindings[i].block->poison;
  if (!poison) {
    poison = s.failure(s.within([&] { return s.api.replay(replay.runnable, s.in_turn()); }));
    if (poison) poison = strdup(poison);
  }
  for (int i = read; i < c->count; i++) c->bindings[i].block->poison = poison;
  return nullptr;
}

}  // namespace cuda
}  // namespace nuvec
