"""The base class of models."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from nuvec.base.trees import tree_flatten, tree_map, tree_map_with_path
from nuvec.core.dtype import Dtype
from nuvec.frontend.array import array
from nuvec.io.files import load, save_safetensors, savez
from nuvec.nn import entries
from nuvec.ops import tracing
from nuvec.ops.common import is_foreign_array

Filter = Callable[["Module", str, Any], bool]


def _is_branch(value: Any) -> bool:
    return isinstance(value, (dict, list))


def _keys(container: dict[Any, Any] | list[Any]) -> Any:
    return container.keys() if isinstance(container, dict) else range(len(container))


def _unconverted(name: str, value: Any) -> str:
    return f"The value for {name!r} is of type {type(value).__name__}: convert it with nuvec.array."


def _merge(
    target: Any,
    source: Any,
    is_leaf: Callable[[Any], bool],
    strict: bool,
    what: str,
    path: str = "",
) -> None:
    """Put the leaves of `source` in the places of those of `target`."""
    if not _is_branch(source):
        if strict:
            raise ValueError(
                f"[update] Expected a dict or list at {path or 'the top'!r}, not "
                f"{type(source).__name__}."
            )
        return
    known = _keys(target)
    for key in _keys(source):
        new = source[key]
        if key not in known:
            if strict:
                raise ValueError(f"[update] The module has no {what} {f'{path}{key}'!r}.")
        elif is_leaf(new) and is_leaf(target[key]):
            target[key] = new
        elif _is_branch(target[key]):
            _merge(target[key], new, is_leaf, strict, what, f"{path}{key}.")
        elif is_foreign_array(new) and isinstance(target[key], array):
            raise ValueError(f"[update] {_unconverted(f'{path}{key}', new)}")
        elif strict and not (_is_branch(new) and not new):
            raise ValueError(
                f"[update] A {type(new).__name__} cannot replace the {type(target[key]).__name__} "
                f"at {f'{path}{key}'!r}."
            )


class Module(entries.Entries):
    """A model or a part of one.

    A subclass calls `super().__init__()`, assigns its layers and arrays to attributes, and defines
    `__call__`. Attributes that are arrays, modules, or lists and dicts of them are its entries as a
    dict. The arrays among them are its parameters, except under names that start with an
    underscore. Methods that change the module return it, so calls can be chained.

    >>> class Scaled(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.linear, self.gain = nn.Linear(3, 2, bias=False), mx.ones(2)
    ...     def __call__(self, x):
    ...         return self.linear(x) * self.gain
    >>> utils.tree_map(lambda a: a.shape, Scaled().parameters())
    {'linear': {'weight': (2, 3)}, 'gain': (2,)}
    """

    __call__: Callable[..., Any]
    _never_trained: frozenset[str] = frozenset()

    def __init__(self) -> None:
        self._no_grad: set[str] = set()
        self._training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__getattr__ is Module.__getattr__:
            entries.skip_fallback(cls)

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            # Lets a property's own AttributeError show.
            return super().__getattribute__(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if isinstance(value, (array, dict, list, tuple)):
            self.__dict__.pop(key, None)
            self[key] = value
        else:
            super().__setattr__(key, value)
            self.pop(key, None)

    def __delattr__(self, key: str) -> None:
        if key in self:
            del self[key]
        else:
            super().__delattr__(key)

    def _extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        children = tree_flatten(self.children(), is_leaf=Module.is_module)
        body = "".join(f"\n({name}): {child!r}" for name, child in children)
        inside = textwrap.indent(body, "  ") + "\n" * bool(body)
        return f"{type(self).__name__}({self._extra_repr()}{inside})"

    @property
    def training(self) -> bool:
        """Whether the module is in training mode."""
        tracing.watch(self)
        return self._training

    def _mode(self) -> object:
        return self._training, frozenset(self._no_grad)

    @property
    def state(self) -> Self:
        """The module itself, as the tree to give to `eval` or `compile`."""
        return self

    def filter_and_map(
        self,
        filter_fn: Filter,
        map_fn: Callable[[Any], Any] | None = None,
        is_leaf_fn: Filter | None = None,
    ) -> dict[str, Any]:
        """The tree that `filter_fn(module, key, value)` keeps, with `map_fn` on its leaves.

        `is_leaf_fn(module, key, value)` says where to stop; by default at whatever is no module,
        dict or list.

        >>> layer = nn.Linear(3, 2)
        >>> layer.filter_and_map(lambda module, key, value: key == "bias", lambda a: a.shape)
        {'bias': (2,)}
        """
        if filter_fn is self.trainable_parameter_filter:
            tracing.watch(self)
        return entries.filtered(self, (filter_fn, map_fn, is_leaf_fn))

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether `value` is a module."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: "Module", key: str, value: Any) -> bool:
        """Whether an entry can hold modules."""
        return _is_branch(value)

    valid_parameter_filter = staticmethod(entries.valid_parameter_filter)
    trainable_parameter_filter = staticmethod(entries.trainable_parameter_filter)

    def parameters(self) -> dict[str, Any]:
        """All parameters, as nested dicts and lists.

        >>> [name for name, _ in utils.tree_flatten(nn.Sequential(nn.Linear(3, 2)).parameters())]
        ['layers.0.weight', 'layers.0.bias']
        """
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The parameters that are not frozen."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """The modules directly inside this one, as a tree."""
        return self.filter_and_map(
            self.valid_child_filter, is_leaf_fn=lambda _, __, value: Module.is_module(value)
        )

    def leaf_modules(self) -> dict[str, Any]:
        """The modules inside this one that hold no others, as a tree."""
        return self.filter_and_map(
            self.valid_child_filter,
            is_leaf_fn=lambda _, __, value: (
                Module.is_module(value)
                and not tree_flatten(value.children(), is_leaf=Module.is_module)
            ),
        )

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, under the name "", and all inside it under their dotted paths.

        >>> sorted(name for name, _ in nn.Sequential(nn.Linear(3, 2), nn.ReLU()).named_modules())
        ['', 'layers.0', 'layers.1']
        """
        found: list[tuple[str, Module]] = []
        stack: list[tuple[str, Module]] = [("", self)]
        while stack:
            name, module = stack.pop()
            found.append((name, module))
            tree_flatten(module.children(), f".{name}" if name else "", Module.is_module, stack)
        return found

    def modules(self) -> list["Module"]:
        """This module and all inside it."""
        return [module for _, module in self.named_modules()]

    def update(self, parameters: dict[str, Any], strict: bool = True) -> Self:  # type: ignore[override]
        """Replace the parameters that the tree holds. With `strict`, one that is unknown raises.

        The tree is nested like `parameters()`, and may leave any out. Shapes are not checked.

        >>> nn.Linear(3, 2).update({"bias": mx.zeros(2)}).bias
        array([0, 0], dtype=float32)
        """
        _merge(self, parameters, lambda value: isinstance(value, array), strict, "parameter")
        return self

    def update_modules(self, modules: dict[str, Any], strict: bool = True) -> Self:
        """Replace the modules that the tree holds. With `strict`, one that is unknown raises.

        >>> nn.Sequential(nn.ReLU()).update_modules({"layers": [nn.Tanh()]}).layers
        [Tanh()]
        """
        _merge(self, modules, Module.is_module, strict, "module")
        return self

    def apply(self, map_fn: Callable[[array], array], filter_fn: Filter | None = None) -> Self:
        """Replace each parameter by `map_fn` of it.

        `filter_fn(module, key, value)` chooses other entries. It must also accept the modules,
        lists and dicts on the way to them.

        >>> nn.Linear(3, 2).apply(mx.zeros_like).bias
        array([0, 0], dtype=float32)
        """
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def apply_to_modules(self, apply_fn: Callable[[str, "Module"], Any]) -> Self:
        """Call `apply_fn(path, module)` for this module and all inside it."""
        for name, module in self.named_modules():
            apply_fn(name, module)
        return self

    def set_dtype(
        self,
        dtype: Dtype,
        predicate: Callable[[Dtype], bool] | None = lambda dtype: dtype.kind == "f",
    ) -> None:
        """Convert the parameters whose dtype passes `predicate`: by default the floats.

        >>> layer = nn.Linear(3, 2)
        >>> layer.set_dtype(mx.bfloat16)
        >>> layer.weight.dtype
        nuvec.bfloat16
        """
        self.apply(lambda a: a.astype(dtype) if predicate is None or predicate(a.dtype) else a)

    def _set_frozen(
        self, frozen: bool, recurse: bool, keys: str | Sequence[str] | None, strict: bool
    ) -> Self:
        named = [keys] if isinstance(keys, str) else keys
        modules = self.modules() if recurse else [self]
        for key in named if named and strict else ():
            if not any(key in module for module in modules):
                raise KeyError(f"[freeze] No module here has the parameter {key!r}.")
        for module in modules:
            own = module.filter_and_map(
                lambda *entry: (
                    not Module.is_module(entry[2]) and self.valid_parameter_filter(*entry)
                )
            )
            chosen = [name for name, _ in tree_flatten(own)] if named is None else named
            (module._no_grad.update if frozen else module._no_grad.difference_update)(chosen)
            module._no_grad.update(module._never_trained)
        tracing.note_switch()
        return self

    def register_buffer(self, name: str, value: array) -> None:
        """Make `value` an attribute that is saved, and stays frozen also after `unfreeze`.

        >>> layer = nn.Linear(3, 2, bias=False)
        >>> layer.register_buffer("table", mx.ones(2))
        >>> list(layer.parameters()), list(layer.unfreeze().trainable_parameters())
        (['weight', 'table'], ['weight'])
        """
        if not isinstance(value, array):
            raise TypeError(f"[register_buffer] {_unconverted(name, value)}")
        setattr(self, name, value)
        self._never_trained |= {name}
        self.freeze(keys=name, recurse=False)

    def freeze(
        self, *, recurse: bool = True, keys: str | Sequence[str] | None = None, strict: bool = False
    ) -> Self:
        """Exclude parameters from training: all, or those called `keys`.

        Args:
            recurse: Whether the modules inside are frozen too.
            keys: Names of parameters within their own modules, such as "bias".
            strict: Whether a key that no module has raises KeyError.

        >>> list(nn.Linear(3, 2).freeze(keys="bias").trainable_parameters())
        ['weight']
        """
        return self._set_frozen(True, recurse, keys, strict)

    def unfreeze(
        self, *, recurse: bool = True, keys: str | Sequence[str] | None = None, strict: bool = False
    ) -> Self:
        """Undo `freeze`, whose arguments it takes. Buffers and running statistics stay frozen."""
        return self._set_frozen(False, recurse, keys, strict)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode, or out of it.

        The mode decides what dropout and `BatchNorm` do. It has no effect on gradients.
        """
        for module in self.modules():
            module._set_training_mode(mode)
        tracing.note_switch()
        return self

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def eval(self) -> Self:
        """`train(False)`. It computes nothing: that is `mx.eval`."""
        return self.train(False)

    def load_weights(
        self,
        file_or_weights: str | os.PathLike[str] | Sequence[tuple[str, array]] | Mapping[str, array],
        strict: bool = True,
    ) -> Self:
        """Take parameters from a .safetensors or .npz file, or from (dotted path, array) pairs.

        With `strict`, names and shapes must match exactly, or nothing is changed.

        Without `strict`, parameters that are not given stay as they are, and unknown names are
        ignored. Each parameter takes the dtype that it is given in.

        >>> saved = nn.Linear(3, 2)
        >>> saved.save_weights("layer.safetensors")
        >>> nn.Linear(3, 2).load_weights("layer.safetensors").bias.tolist() == saved.bias.tolist()
        True
        """
        if isinstance(file_or_weights, (str, os.PathLike)):
            weights, source = load(file_or_weights), os.fspath(file_or_weights)
        else:
            weights, source = dict(file_or_weights), "The list of weights"
        expected = tree_flatten(self.parameters(), destination={})
        for name in filter(lambda name: is_foreign_array(weights.get(name)), expected):
            raise ValueError(f"[load_weights] {_unconverted(name, weights[name])}")
        if strict:
            _check_weights(weights, expected, source)
        # A path alone does not tell a list from a dict, or a dot in a name from a level.
        own = self.filter_and_map(lambda _, __, value: isinstance(value, (dict, list, array)))
        given = tree_map_with_path(lambda path, _: weights.get(path), own)
        return self.update(tree_map(lambda a: array(a) if isinstance(a, array) else {}, given))

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Save the parameters, frozen ones too, by dotted path to a .safetensors or .npz file."""
        name, named = os.fspath(file).lower(), tree_flatten(self.parameters())
        weights = dict(named)
        if len(weights) != len(named):
            raise ValueError("[save_weights] Dots in names give two parameters one path.")
        if name.endswith(".safetensors"):
            save_safetensors(file, weights)
        elif name.endswith(".npz"):
            savez(file, **weights)
        else:
            raise ValueError(f"[save_weights] The name {file} must end in .safetensors or .npz.")


def _check_weights(weights: Mapping[str, Any], expected: Mapping[str, array], source: str) -> None:
    problems = [
        f"{words.format(len(names))}: {', '.join(sorted(names))}."
        for words, names in (
            ("Missing {} parameters", expected.keys() - weights.keys()),
            ("Received {} parameters not in model", weights.keys() - expected.keys()),
        )
        if names
    ]
    for name in filter(expected.__contains__, weights):
        value, shape = weights[name], expected[name].shape
        if not (isinstance(value, array) and value.shape == shape):
            found = (
                f"shape {value.shape}" if isinstance(value, array) else f"a {type(value).__name__}"
            )
            problems.append(f"Expected shape {shape} but received {found} for parameter {name}.")
    if problems:
        raise ValueError(f"[load_weights] {source} does not fit. {' '.join(problems)}")
