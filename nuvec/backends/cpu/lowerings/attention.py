"""Attention and its gradient."""

from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering.attention import Attention, attention, gradient, has_elements
from nuvec.lowering.blocks import words
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import divide_up

# As in `attention.h`: the queries and the keys of a block, and the floats of a row of its panel.
_ROWS, _KEYS, _PANEL_STEP = 96, 128, 144
# Fewer key heads are cut into parts. The threads have no say, since parts order the sums.
_LEAST_TASKS = 16


def _attention(planner: CpuPlanner, p: Attention) -> None:
    planner.launch(f"attention.{p.out.dtype.name}", p.block(), p.inputs, p.outputs)


def _gradient(planner: CpuPlanner, task: Task) -> None:
    p = gradient(planner, task, planner.with_contiguous_rows)
    (_, heads, queries, width), (batch, key_heads, keys, value_width) = p.by_q.shape, p.by_v.shape
    blocks = divide_up(heads // key_heads * queries, _ROWS)
    parts = min(blocks, divide_up(_LEAST_TASKS, batch * key_heads))
    panels = (batch, key_heads, parts, divide_up(keys, _KEYS), width + value_width, _PANEL_STEP)
    sums = planner.scratch(float32, panels) if parts > 1 else p.by_q
    outputs = [p.by_q, p.by_k, p.by_v, p.by_sinks or p.by_q, sums]
    planner.launch(
        f"attention_gradient.{p.g.dtype.name}", p.block() + words(parts), p.inputs, outputs
    )


CANDIDATES = {
    "ScaledDotProductAttention": [Candidate("tiled", _attention, form=attention, dtypes=FLOATS)],
    "AttentionGradient": [Candidate("tiled", _gradient, has_elements, dtypes=FLOATS)],
}
