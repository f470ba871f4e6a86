// Horizontal fusion: many launches of one kernel as one, whose argument is the table of their own.
// `entry` in compiler.py writes the kernel that reads it.
#pragma once
#include <algorithm>

#include "stream.h"

namespace nuvec {
namespace cuda {

// What the `kernel` of a task points to, and that of the command which launches them all.
struct Tasks : Launch {
  uint64_t capacity, task_bytes;
};

// The table is the tasks' first threadgroups, followed by each one's buffers and parameters.
inline const char* run_task(const Command* c) {
  const Tasks& kernel = *static_cast<const Tasks*>(c->kernel);
  TaskTable& table = kernel.stream->lane().tasks;
  table.words[table.count] = table.groups;
  uint64_t* task = table.words + kernel.capacity + table.count++ * kernel.task_bytes / 8;
  for (int i = 0; i < c->count; i++) *task++ = uint64_t(c->buffer(i));
  memcpy(task, c->params, c->param_bytes);
  table.groups += c->groups[0];
  return nullptr;
}

// It binds nothing, so it runs even if a task's inputs have failed. That task is not in the table.
inline const char* run_tasks(const Command* c) {
  const Tasks& kernel = *static_cast<const Tasks*>(c->kernel);
  Stream& s = *kernel.stream;
  TaskTable& table = s.lane().tasks;
  const unsigned groups = table.groups;
  std::fill(table.words + table.count, table.words + kernel.capacity, groups);
  table.count = table.groups = 0;
  if (!groups) return nullptr;
  unsigned beside = 0;
  void* arguments[] = {table.words, &beside};
  const int status = s.within([&] {
    return s.api.launch(kernel.function, groups, 1, 1, c->threads[0], 1, 1, kernel.shared_bytes,
                        s.in_order(), arguments, nullptr);
  });
  if (status && !capturing) s.give_up(status);  // no buffer is left to take the failure
  return s.failure(status);
}

}  // namespace cuda
}  // namespace nuvec
