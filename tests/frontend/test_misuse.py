"""Every operation, with arguments of the right types and unlikely values."""

import inspect
import math
import random
import warnings

import pytest

import nuvec as mx
from nuvec import ops
from nuvec.frontend.trees import arrays_in

SHAPES = [(), (0,), (1,), (4,), (2, 0), (2, 2), (4, 4), (1, 4, 2), (2, 2, 2), (1, 2, 2, 2)]
DTYPES = [mx.float32] * 4 + [mx.int32, mx.int32, mx.uint32, mx.bool_, mx.float16, mx.complex64]
INTEGERS = [0, 0, 1, 1, -1, 2, -5, 2**62, -(2**63), 2**64]
CLEAR = (ValueError, TypeError, IndexError, OverflowError)
# These change the process's settings, or take something else than arrays and numbers.
LEFT_OUT = ("set_", "seed", "clear_", "reset_", "from_", "new_", "_kernel", "synchronize")


def argument(annotation, rng):
    def some_array():
        dtype, value = rng.choice(DTYPES), rng.choice([0, 1, 3, -9])
        return mx.full(rng.choice(SHAPES), abs(value) if dtype is mx.uint32 else value, dtype)

    makers = {
        "Sequence[nuvec": lambda: [some_array() for _ in range(rng.randrange(3))],
        "Sequence[int]": lambda: rng.choices(INTEGERS, k=rng.randrange(4)),
        "array": some_array,
        "int": lambda: rng.choice(INTEGERS),
        "float": lambda: rng.choice([0.0, -1.0, 0.5, math.nan, math.inf]),
        "bool": lambda: rng.random() < 0.5,
        "Dtype": lambda: rng.choice(DTYPES),
        "str": lambda: rng.choice(["", "?"]),
    }
    text = str(annotation).replace("Sequence[int]", "Sequence[int] ")
    fitting = [word for word in makers if word in text]
    if "Sequence[nuvec" in fitting or "array" in fitting:
        fitting = fitting[:1] if "Sequence[int]" not in fitting else ["array"]
    elif text.startswith("collections.abc.Sequence[int]") and "| int" not in text:
        fitting = fitting[:1]
    return makers[rng.choice(fitting or ["array"])]()


def operations():
    for module in (ops, mx.fast, mx.fft, mx.linalg, mx.random):
        for name in module.__all__:
            function = getattr(module, name)
            if inspect.isfunction(function) and not any(part in name for part in LEFT_OUT):
                yield pytest.param(function, id=f"{module.__name__}.{name}")


@pytest.mark.parametrize("function", list(operations()))
def test_a_call_raises_clearly_or_gives_what_can_be_evaluated(function):
    rng, signature = random.Random(0), inspect.signature(function)
    for _ in range(60):
        args, kwargs = [], {}
        for name, p in signature.parameters.items():
            if p.default is p.empty and p.kind is not p.KEYWORD_ONLY:
                args.append(argument(p.annotation, rng))
            elif name == "stream" or p.kind is p.POSITIONAL_ONLY:
                continue
            elif p.default is p.empty or rng.random() < 0.3:
                kwargs[name] = argument(p.annotation, rng)
        with mx.stream(mx.cpu), warnings.catch_warnings(action="ignore"):
            try:
                result = function(*args, **kwargs)
            except CLEAR:
                continue
            # Otherwise `+=` on a result would change an argument.
            shared = {*map(id, arrays_in(result))} & {*map(id, arrays_in((args, kwargs)))}
            assert not shared, (args, kwargs)
            try:
                mx.eval(result)
            except MemoryError as error:
                assert "cannot allocate" in str(error)
            except IndexError as error:
                assert "An index is out of range" in str(error)
            except ValueError as error:
                assert "[poisson] A rate" in str(error)
            except RuntimeError as error:
                assert "linalg" in function.__module__, error
