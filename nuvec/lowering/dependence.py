"""Which inputs each output of a fused kernel depends on, so that a failure spares the others."""

from nuvec.lowering.operands import Operand, Program
from nuvec.runtime.plan import Plan


def separated(plan: Plan, program: Program, reduced: tuple[int, Operand] | None = None) -> Plan:
    """`plan`, with the dependences of its steps. `reduced` is a reduction's value and output."""
    outputs = [*program.outputs, *([reduced] if reduced else [])]
    if len(outputs) < 2:
        return plan
    needs = [{x.slot} for x in program.inputs]
    for instruction in program.instructions:
        needs.append(set().union(*(needs[value] for value in instruction.args)))
    named = {out.slot: needs[value] for value, out in outputs}
    held = {x.slot: {x.slot} for x in program.inputs}  # the inputs behind each slot's contents
    for step in plan.steps:
        listed = enumerate(step.listed)
        read = {i: held.get(slot, set()) for i, (slot, _, how, _) in listed if "r" in how}
        written = {slot for slot, _, how, _ in step.listed if "w" in how}
        everything = set().union(*read.values())
        # The one scratch buffer that is written beside outputs holds the partial results.
        partial = reduced and len(written - named.keys()) == 1 and reduced[1].slot not in written
        scratch = named[reduced[1].slot] if reduced and partial else everything
        allowed = {s: named.get(s, scratch) if len(written) > 1 else everything for s in written}
        held |= allowed
        step.depend(
            [
                sum(1 << i for i, inputs in read.items() if inputs <= allowed.get(slot, set()))
                for slot, *_ in step.listed
            ]
        )
    plan.separate()
    return plan
