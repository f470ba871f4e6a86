"""The rules of slices and of updates through them, which `frontend/slicing.pyx` builds."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core.builtin import SLICE, SLICE_UPDATE, Window
from nuvec.core.dtype import float32
from nuvec.frontend.array import array
from nuvec.ops.common import Dims
from nuvec.ops.primitive import Batch, Type, require
from nuvec.ops.reduce import is_16_bit_float


def _index(p: Window) -> tuple[slice, ...]:
    ends = [start + n * step for start, step, n in zip(*p, strict=True)]
    return tuple(map(slice, p.starts, [None if end < 0 else end for end in ends], p.steps))


def _sliced(p: Window, a: array) -> Type:
    for start, step, n, length in zip(*p, a.shape, strict=True):
        ends = start, start + (n - 1) * step
        require(
            (start, step) == (0, 1) if n == 0 else n > 0 and 0 <= min(ends) <= max(ends) < length
        )
        require(step == 1 or (step and n > 1))
    return p.shape, a.dtype


def _updated(p: Window, a: array, update: array) -> Type:
    require(_sliced(p, a) == (update.shape, update.dtype))
    return a.shape, a.dtype


def _batch(b: Batch) -> array:
    p = b.params
    return b.apply(b.spread(), starts=(0, *p.starts), steps=(1, *p.steps), shape=(b.size, *p.shape))


def _tiled_axis(whole: Dims, windows: Sequence[Window]) -> int | None:
    """The axis along which the windows, in their order, make up the whole."""
    axis = next((i for i, n in enumerate(windows[0].shape) if n != whole[i]), 0)
    before, after, end = whole[:axis], whole[axis + 1 :], 0
    for starts, steps, shape in windows:
        in_line = starts == (*[0] * axis, end, *[0] * len(after)) and set(steps) == {1}
        if not (in_line and shape == (*before, shape[axis], *after)):
            return None
        end += shape[axis]
    return axis if end == whole[axis] else None


def from_slices(whole: array, slices: Sequence[tuple[Window, array]]) -> array:
    """The sum of the cotangents of slices. Those of a split need no zeros around them."""
    windows, parts = zip(*sorted(slices, key=lambda pair: pair[0].starts), strict=True)
    if (axis := _tiled_axis(whole.shape, windows)) is not None:
        return m.concatenate(parts, axis)
    if len(slices) == 1:
        return m.zeros_like(whole).at[_index(windows[0])].set(parts[0])
    # Each is added in place. Three or more 16-bit terms would round on the way.
    dtype = float32 if len(slices) > 2 and is_16_bit_float(whole) else whole.dtype
    total = m.zeros(whole.shape, dtype)
    for window, g in slices:
        total = total.at[_index(window)].add(g)
    return total


SLICE.define(
    outputs=_sliced, vjp=lambda op, g: [from_slices(op.inputs[0], [(op.params, g)])], batch=_batch
)
SLICE_UPDATE.define(
    outputs=_updated,
    vjp=lambda op, g: [g.at[_index(op.params)].set(0), g[_index(op.params)]],
    batch=_batch,
)
