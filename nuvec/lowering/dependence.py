"""Which inputs each output of a fused plan depends on, so that a failure spares the others."""

from collections.abc import Mapping

from nuvec.lowering.operands import Operand, Program
from nuvec.runtime.plan import Plan, Step


def _slots(step: Step, access: str) -> set[int]:
    return {slot for slot, _, how, _ in step.listed if access in how}


def separated(plan: Plan, program: Program, stored: Mapping[int, Operand]) -> Plan:
    """`plan`, with the dependences of its steps. `stored` says where it puts the values."""
    if len(program.outputs) < 2:
        return plan
    needs = [{x.slot} for x in program.inputs]
    for instruction in program.instructions:
        needs.append(set().union(*(needs[value] for value in instruction.args)))
    held = {x.slot: {x.slot} for x in program.inputs}  # the inputs behind each slot's contents
    named = held | {x.slot: needs[value] for value, x in stored.items()}
    # Other buffers hold a reduction's partial results, which lead to one value.
    for step in reversed(plan.steps):
        first, *others = _slots(step, "w")
        if first in named and not others:
            named = dict.fromkeys(_slots(step, "r"), named[first]) | named
    for step in plan.steps:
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
    return plan
