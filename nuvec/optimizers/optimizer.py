"""The base class of optimizers."""

from collections.abc import Callable, Iterator
from typing import Any

from nuvec import ops as m
from nuvec.base.branches import fields_of, is_record, rebuild
from nuvec.base.trees import tree_map
from nuvec.core.dtype import Dtype, float32, float64, int64, promote, real_dtype, uint64
from nuvec.frontend.array import array
from nuvec.frontend.trees import pruned
from nuvec.nn.clipping import clipped
from nuvec.nn.module import Module

Schedule = Callable[[array], array]
State = dict[str, Any]


def squares_dtype(a: array) -> Dtype:
    """Real and of at least 32 bits: 16 would round a running square to zero, or never decay it."""
    return real_dtype(promote(a.dtype, float32))


def zero_squares(parameter: array, shape: tuple[int, ...] | None = None) -> array:
    return m.zeros(parameter.shape if shape is None else shape, squares_dtype(parameter))


def squares_of(state: State, name: str) -> array:
    """State that was saved may have them in the parameter's dtype."""
    saved: array = state[name]
    return saved.astype(squares_dtype(saved))


def averaged_square(state: State, name: str, decay: float | array, square: array) -> array:
    mean = state[name] = decay * squares_of(state, name) + (1 - decay) * square
    return mean


def rounded(value: array, gradient: array, parameter: array) -> array:
    return value.astype(promote(gradient.dtype, parameter.dtype))


class Optimizer:
    """Keeps a `state` tree shaped like the parameters.

    A subclass supplies the rule for one array.

    `schedulers` maps names in the state to functions of the step, which set them before each
    update.

    >>> class SignDescent(optimizers.Optimizer):
    ...     def init_single(self, parameter, state):
    ...         pass
    ...     def apply_single(self, gradient, parameter, state):
    ...         return parameter - 0.5 * mx.sign(gradient)
    >>> SignDescent().apply_gradients({"p": mx.array(8.0)}, {"p": mx.array(2.0)})
    {'p': array(1.5, dtype=float32)}
    """

    _given_rate: float | None = None  # before the state rounded it to float32

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._state: State = {"step": array(0, uint64)}
        self._schedulers = dict(schedulers or {})

    def init_single(self, parameter: array, state: State) -> None:
        """Fill in the state of one parameter."""
        raise NotImplementedError

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        """The new value of one parameter; `state` is updated in place."""
        raise NotImplementedError

    @property
    def state(self) -> State:
        """The step, the learning rate and each parameter's state. Assign it to resume a run."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def step(self) -> array:
        """The number of updates so far."""
        step: array = self._state["step"]
        return step

    @property
    def learning_rate(self) -> array:
        """The rate of the latest update, or of the first. Without a schedule it can be assigned."""
        rate: array = self._state["learning_rate"]
        return rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | array) -> None:
        self._state["learning_rate"] = array(learning_rate, float32)
        self._given_rate = learning_rate if isinstance(learning_rate, float) else None

    def _rate(self, dtype: Dtype) -> array:
        """The learning rate for a gradient of that dtype."""
        rate, given = self.learning_rate, self._given_rate
        if real_dtype(dtype) is not float64 or given is None:
            return rate
        return m.where(rate == given, given, rate.astype(float64))

    def _scheduled(self, schedule: Schedule) -> array:
        return schedule(self.step.astype(int64))  # unsigned, `step - warm_up` would wrap around

    def _maybe_schedule(self, name: str, value: float | array | Schedule) -> None:
        """Put a setting in the state. A function of the step is called before each update."""
        if isinstance(value, (dict, Iterator)):
            raise ValueError(
                f"[optimizer] The {name} is a {type(value).__name__}. An optimizer is made "
                "without parameters: give the model to its update."
            )
        if callable(value):
            self._schedulers[name] = value
            value = self._scheduled(value)
        elif name == "learning_rate" and isinstance(value, float):
            self._given_rate = value
        self._state[name] = array(value, float32)

    def init(self, parameters: Any) -> None:
        """Create the state of each parameter that has none yet. An update does so by itself."""
        self._extend(self._state, parameters)

    def _extend(self, state: Any, parameters: Any) -> Any:
        if not isinstance(parameters, (array, dict)) and is_record(parameters):
            parameters = fields_of(parameters)
        if isinstance(parameters, dict):
            state = state if isinstance(state, dict) else {}
            for key, child in parameters.items():
                state[key] = self._extend(state.get(key), child)
        elif isinstance(parameters, (list, tuple)):
            state = state if isinstance(state, list) else list(state or ())
            state += [None] * (len(parameters) - len(state))
            for i, child in enumerate(parameters):
                state[i] = self._extend(state[i], child)
        elif not state:
            state = {}
            self.init_single(parameters, state)
        return state

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """The parameters after one step. `gradients` may cover only some of them."""
        if not (isinstance(gradients, dict) or is_record(gradients)):
            raise ValueError(
                "[optimizer] The gradients must be a dict or a dataclass, not "
                f"{type(gradients).__name__}."
            )
        self.init(gradients)
        for name, schedule in self._schedulers.items():
            self._state[name] = array(self._scheduled(schedule), float32)
        self._state["step"] = self.step + 1
        return tree_map(self._stepped, gradients, parameters, self._state)

    def _stepped(self, gradient: array, parameter: array, state: State) -> array:
        """Integers, such as indices or packed weights, would not survive a decay or a float32."""
        if parameter.dtype.kind in "bui":
            return array(parameter)
        return self.apply_single(gradient, parameter, state)

    def update(self, model: Module | dict[str, Any], gradients: Any) -> None:
        """Take one step, and put the new parameters into `model`.

        `model` is a module or a dict of parameters, and `gradients` a tree like it. The step is
        lazy: evaluate the model's state and this one's. Arrays of integers stay as they are.
        """
        if isinstance(model, Module) and (few := pruned(gradients)) is not gradients:
            self.init(gradients)  # so that the state is a tree like them
            gradients = few
        updated = self.apply_gradients(gradients, model)
        model.update(updated if isinstance(model, Module) else _merged(model, updated))


def _merged(old: Any, new: Any) -> Any:
    """`new`, with the parameters of `old` that had no gradient."""
    if isinstance(old, Module):
        return old.update(new)
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _merged(old[key], new[key]) if key in new else old[key] for key in old}
    if isinstance(old, (list, tuple)) and isinstance(new, (list, tuple)):
        return rebuild(old, [*map(_merged, old, new), *old[len(new) :]])
    return old if isinstance(new, dict) and not new else new


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, array]:
    """The gradients scaled to a joint norm of at most `max_norm`, and the norm that they had.

    >>> gradients, norm = optimizers.clip_grad_norm({"a": mx.array(3.0), "b": mx.array(4.0)}, 1.0)
    >>> round(gradients["a"].item(), 3), norm.item()
    (0.6, 5.0)
    """
    return clipped(grads, max_norm, lambda squares: squares)
