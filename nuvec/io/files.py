"""Loading and saving arrays. A path gets its format's extension if it lacks it."""

import os
from collections.abc import Mapping
from typing import Any

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.io import gguf, npy, safetensors
from nuvec.io.access import File, label_of, reading, writing
from nuvec.ops.common import Place

_FORMATS = ("npy", "npz", "safetensors", "gguf")


def load(
    file: File,
    /,
    format: str | None = None,
    return_metadata: bool = False,
    *,
    mmap: bool = False,
    stream: Place = None,
) -> Any:
    """The array of a .npy file, or a dict of those in a .npz, .safetensors or .gguf file.

    With `return_metadata`, the last two give a pair of that and their metadata. A GGUF tensor in
    Q4_0, Q4_1 or Q8_0 comes as the weight, scales and biases of `quantize` with groups of 32; other
    quantized types become float16. Tensors in fp8 come as their bytes, for `from_fp8`. Text and
    dates in a .npz file come as NumPy arrays.

    The header is checked now, and each array is read when it is first needed. If another program
    has changed the file by then, that raises. With `mmap` the arrays are backed by the file,
    without a copy and without that check: it must not change while they live. Open files and
    compressed arrays are read at once. Reading happens on the CPU whatever the `stream`.

    `file` is a path or a binary file, and `format` stands in for its extension.

    >>> mx.save_safetensors("a.safetensors", {"w": mx.ones(2)}, metadata={"step": "7"})
    >>> mx.load("a.safetensors", return_metadata=True)
    ({'w': array([1, 1], dtype=float32)}, {'step': '7'})
    """
    format = format or os.path.splitext(label_of(file))[1].lower()[1:]
    if format in ("pt", "pth", "ckpt"):
        raise ValueError(
            f"[load] Cannot read {label_of(file)}: it is a pickle, which can run code. Open "
            "it with torch.load, and convert each tensor with nuvec.array."
        )
    if format not in _FORMATS:
        raise ValueError(
            f"[load] Cannot read {label_of(file)} as {format or 'its name says'}: give one of the "
            f"formats {', '.join(_FORMATS)}."
        )
    if return_metadata and format in ("npy", "npz"):
        raise ValueError(f"[load] The format {format} has no metadata.")
    with reading(file, "load", mmap, npy.next_array if format == "npy" else None) as source:
        if format == "npz":
            return npy.read_archive(source)
        if format == "npy":
            return npy.read_array(source)
        arrays, metadata = (gguf if format == "gguf" else safetensors).read(source)
    return (arrays, metadata) if return_metadata else arrays


def _evaluated(arrays: Any, operation: str) -> Mapping[str, array]:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"[{operation}] Expected a dict of arrays, not {type(arrays).__name__}.")
    for name, value in arrays.items():
        if not isinstance(name, str) or not isinstance(value, array):
            raise ValueError(
                f"[{operation}] Cannot save a {type(value).__name__} under the name {name!r}."
            )
    m.eval(list(arrays.values()))
    return arrays


def save(file: File, arr: array) -> None:
    """Save one array in NumPy's .npy format.

    It evaluates the array. A path that lacks the extension gets it, here as in the other formats.

    >>> mx.save("counts", mx.arange(3))
    >>> mx.load("counts.npy")
    array([0, 1, 2], dtype=int32)
    """
    _evaluated({"arr": arr}, "save")
    with writing(file, ".npy", "save") as opened:
        npy.write_array(opened, arr)


def _savez(name: str, file: File, args: tuple[array, ...], kwargs: dict[str, array]) -> None:
    numbered = {f"arr_{i}": a for i, a in enumerate(args)}
    if clashes := numbered.keys() & kwargs.keys():
        raise ValueError(f"[{name}] An array without a name takes the name {min(clashes)}.")
    arrays = _evaluated(numbered | kwargs, name)
    with writing(file, ".npz", name) as opened:
        npy.write_archive(opened, arrays, name == "savez_compressed")


def savez(file: File, *args: array, **kwargs: array) -> None:
    """Save arrays in NumPy's .npz format. Those without a name are arr_0, arr_1 and so on.

    >>> mx.savez("pair.npz", mx.ones(1), bias=mx.zeros(1))
    >>> sorted(mx.load("pair.npz"))
    ['arr_0', 'bias']
    """
    _savez("savez", file, args, kwargs)


def savez_compressed(file: File, *args: array, **kwargs: array) -> None:
    """`savez`, with each array deflated."""
    _savez("savez_compressed", file, args, kwargs)


def save_safetensors(
    file: File, arrays: Mapping[str, array], metadata: Mapping[str, str] | None = None
) -> None:
    """Save arrays by name in the safetensors format.

    `arrays` is a flat dict, and `metadata` a dict of strings. Flatten a tree first:

    >>> tree = {"layers": [{"weight": mx.ones(1)}]}
    >>> mx.save_safetensors("tree.safetensors", dict(utils.tree_flatten(tree)))
    >>> utils.tree_unflatten(mx.load("tree.safetensors"))
    {'layers': [{'weight': array([1], dtype=float32)}]}
    """
    safetensors.check(_evaluated(arrays, "save_safetensors"), metadata or {})
    with writing(file, ".safetensors", "save_safetensors") as opened:
        safetensors.write(opened, arrays, metadata or {})


def save_gguf(
    file: File,
    arrays: Mapping[str, array],
    metadata: Mapping[str, array | str | list[str]] | None = None,
) -> None:
    """Save floats and signed integers in the GGUF format.

    The metadata holds strings, lists of strings, and arrays with at most one axis.

    It needs the `gguf` extra.

    >>> mx.save_gguf("a.gguf", {"w": mx.ones(2)}, {"general.name": "tiny"})
    >>> mx.load("a.gguf", return_metadata=True)[1]["general.name"]
    'tiny'
    """
    header = gguf.header(_evaluated(arrays, "save_gguf"), metadata or {})
    with writing(file, ".gguf", "save_gguf") as opened:
        gguf.write(opened, arrays, *header)
