"""Which inputs each output of a fused plan depends on, so that a failure spares the others."""

from collections.abc import Iterable, Mapping, Sequence

from nuvec.lowering.operands import Operand, Program
from nuvec.runtime.plan import Plan, Step


def _slots(step: Step, access: str) -> set[int]:
    return {slot for slot, _, how, _ in step.listed if access in how}


def separate(
    plan: Plan,
    steps: Sequence[Step],
    program: Program,
    stored: Mapping[int, Operand],
    behind_given: Iterable[int],
) -> None:
    """Give the steps of `program` their dependences. `stored` says where they put its values."""
    needs = [{*behind_given} if x.role == "given" else {x.slot} for x in program.inputs]
    held = {slot: {slot} for slots in needs for slot in slots}  # the inputs behind each slot
    for instruction in program.instructions:
        needs.append(set().union(*(needs[value] for value in instruction.args)))
    named = held | {x.slot: needs[value] for value, x in stored.items()}
    # Other buffers hold a reduction's partial results, which lead to one value.
    for step in reversed(steps):
        first, *others = _slots(step, "w")
        if first in named and not others:
            named = dict.fromkeys(_slots(step, "r"), named[first]) | named
    for step in steps:
        listed, written = enumerate(step.listed), _slots(step, "w")
        read = {i: held.get(slot, set()) for i, (slot, _, how, _) in listed if "r" in how}
        everything = set().union(*read.values())
        allowed = {s: named.get(s, everything) if len(written) > 1 else everything for s in written}
        held |= allowed
        step.depend(
            [
                sum(1 << i for i, inputs in read.items() if inputs <= allowed.get(slot, set()))
                for slot, *_ in step.listed
            ]
        )
    plan.separate()
