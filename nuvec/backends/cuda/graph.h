// Commands over fixed addresses as a CUDA graph, which one call launches.
#pragma once
#include <algorithm>
#include <vector>

#include "tasks.h"

namespace nuvec {
namespace cuda {

constexpr int kLanes = 4, kMostBranching = 128;

// Idle streams and events, for capturing while the worker goes on launching.
struct Spares {
  void *streams[kLanes], *events[kMostBranching];
};

inline bool must_follow(const Command* later, const Command* earlier) {
  for (int i = 0; i < later->count; i++) {
    for (int j = 0; j < earlier->count; j++) {
      const bool writes = (later->writes >> i | earlier->writes >> j) & 1;
      if (writes && span_of(later->bindings[i].block).overlaps(span_of(earlier->bindings[j].block)))
        return true;
    }
  }
  return false;
}

// A library's kernels cannot run beside others on one stream, so a short graph of them branches: a
// command continues the lane that ends in what it needs, or else takes the one longest unused.
inline bool launch_in_branches(Stream& s, const Spares& spares,
                               const std::vector<const Command*>& commands) {
  std::vector<Lane> lanes(kLanes);
  int last[kLanes], lane_of[kMostBranching], status = 0;
  status |= s.api.record(spares.events[0], spares.streams[0]);
  for (int l = 0; l < kLanes; l++) {
    lanes[l].handle = spares.streams[l];
    last[l] = l - kLanes;
    if (l) status |= s.api.follow(lanes[l].handle, spares.events[0], 0);
  }
  for (int i = 0; i < int(commands.size()) && !status; i++) {
    int needed[kLanes];
    std::fill_n(needed, kLanes, -1);
    for (int j = 0; j < i; j++) {
      if (must_follow(commands[i], commands[j])) needed[lane_of[j]] = j;
    }
    int lane = std::max_element(needed, needed + kLanes) - needed;
    if (needed[lane] != last[lane] || last[lane] < 0)
      lane = std::min_element(last, last + kLanes) - last;
    capturing = &lanes[lane];
    for (int l = 0; l < kLanes; l++) {
      if (l != lane && needed[l] >= 0)
        status |= s.api.follow(s.in_order(), spares.events[needed[l]], 0);
    }
    status |= commands[i]->run(commands[i]) != nullptr;
    status |= s.api.record(spares.events[i], lanes[lane].handle);
    last[lane_of[i] = lane] = i;
  }
  for (int l = 1; l < kLanes; l++) {
    if (last[l] >= 0) status |= s.api.follow(lanes[0].handle, spares.events[last[l]], 0);
  }
  return !status;
}

inline bool launch_in_line(const Spares& spares, const std::vector<const Command*>& commands) {
  Lane lane = {spares.streams[0]};
  capturing = &lane;
  return std::none_of(commands.begin(), commands.end(), [](auto c) { return c->run(c); });
}

// The graph of the commands from `first` on, or null if they cannot be one.
inline void* capture(Stream* s, const Spares* spares, const Command* first) {
  std::vector<const Command*> commands;
  bool branches = false, has_tasks = false;
  for (const Command* c = first; c; c = c->next) {
    const bool is_task = c->run == run_task || c->run == run_tasks;
    has_tasks |= is_task;
    if (!is_task && c->run != run_launch && c->run != run_multiply && c->run != run_convolve)
      return nullptr;
    commands.push_back(c);
    branches |= c->run == run_multiply;
  }
  branches &= commands.size() <= kMostBranching && !has_tasks;
  void *graph = nullptr, *runnable = nullptr;
  s->within([&] {
    constexpr int kRelaxed = 2;
    if (s->api.begin_capture(spares->streams[0], kRelaxed)) return 0;
    const bool whole =
        branches ? launch_in_branches(*s, *spares, commands) : launch_in_line(*spares, commands);
    capturing = nullptr;
    if (s->api.end_capture(spares->streams[0], &graph)) return 0;
    if (!whole || s->api.instantiate(&runnable, graph, 0)) runnable = nullptr;
    return s->api.destroy_graph(graph);
  });
  return runnable;
}

struct Replay {
  Stream* stream;
  void *runnable, *status;
};
struct ReplayParams {
  int64_t read;  // the leading buffers. The others are written, and all of them fail together.
  int64_t cell;  // of its first index check, or 0
};

inline const char* run_replay(const Command* c) {
  const Replay& replay = *static_cast<const Replay*>(c->kernel);
  Stream& s = *replay.stream;
  const int64_t read = c->as<ReplayParams>().read, cell = c->as<ReplayParams>().cell;
  const char* poison = nullptr;
  for (int i = 0; i < read && !poison; i++) poison = c->bindings[i].block->poison;
  if (!poison) {
    poison = s.failure(s.within([&] {
      const int status = cell ? s.api.write_word(s.in_order(), replay.status, cell, 0) : 0;
      return status ? status : s.api.replay(replay.runnable, s.in_order());
    }));
    if (poison) poison = strdup(poison);
  }
  for (int i = read; i < c->count; i++) c->bindings[i].block->poison = poison;
  return nullptr;
}

}  // namespace cuda
}  // namespace nuvec
