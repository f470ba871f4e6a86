"""Horizontal fusion: a script's independent launches of one kernel become one launch.

That is for work on many small arrays, such as an optimizer's update. Each launch becomes a task,
which keeps its own buffers, parameters and threadgroups, and so its bits.
"""

from libcpp.vector cimport vector

from nuvec.runtime.joining cimport Levels
from nuvec.runtime.plan cimport FEWEST_TASKS, Step, Use, launch_of
from nuvec.schedule.assign cimport Value, live_peak

import itertools


def _can_join(Step step):
    return step.joins()


cdef list by_level(list steps):
    """The steps in batches of one kernel. Each waits only for earlier batches."""
    cdef Levels levels = Levels()
    cdef Step step
    cdef Use use
    for step in steps:
        levels.batch_for(step, [<size_t>use.slot for use in step.buffers]).append(step)
    return levels.in_order()


cdef list in_batches(list steps):
    """Only a run of steps that gains from it changes its order."""
    cdef list found = [], batches
    for joins, run in itertools.groupby(steps, _can_join):
        run = list(run)
        batches = by_level(run) if joins else []
        if 2 * sum([len(batch) for batch in batches if len(batch) >= FEWEST_TASKS]) < len(run):
            batches = [[step] for step in run]
        for batch in batches:
            found += [batch] if len(batch) >= FEWEST_TASKS else [[step] for step in batch]
    return found


cdef vector[Value] lifetimes(vector[Value] values, list batches):
    """With a batch as one step."""
    cdef vector[bint] seen = vector[bint](values.size())
    cdef Step step
    cdef Use use
    cdef int number
    cdef size_t i
    for i in range(values.size()):
        values[i].first = values[i].last = min(values[i].first, 0)
    for number in range(len(batches)):
        for step in batches[number]:
            for use in step.buffers:
                if use.slot < 0:
                    continue
                if not seen[use.slot] and values[use.slot].first >= 0:
                    values[use.slot].first = number
                seen[use.slot], values[use.slot].last = True, number
    return values


cdef list joined(Backend backend, list batch):
    """The tasks, and after each table of them the step that launches it."""
    cdef Step step, first = batch[0]
    cdef list found = []
    task, launch, capacity = backend.join(first.kernel.joins_as, len(first.params), True)
    for start in range(0, len(batch), capacity):
        tasks = batch[start:start + capacity]
        for step in tasks:
            step.kernel, step.is_task = task, True
        found += [*tasks, launch_of(launch, tasks)]
    return found


cdef int fuse_horizontally(Backend backend, Listing listing) except -1:
    """Unless that takes more memory than the launches that it saves are worth."""
    cdef list batches = in_batches(listing.steps)
    cdef int count = len(listing.steps)
    cdef vector[Value] values = lifetimes(listing.values, batches)
    if len(batches) == count or (
            live_peak(values, count) > live_peak(listing.values, count) + 64 * backend.launch_cost):
        return 0
    listing.values = values
    listing.steps = [
        step for batch in batches for step in (joined(backend, batch) if batch[1:] else batch)]
    return 0
