"""PyTorch modules: any of them as a black box, and ReLU networks exactly.

A copy is run, after `eval()`. With several outputs the class is the index of the largest. With
one, it is 1 above zero for a logit, or a half for a sigmoid's output; any other is a regressor's.
The autograd graph tells which it is. `torch_graph` finds the layers.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from types import CellType, FunctionType
from typing import Any, Literal, TypeVar

import numpy as np
import scipy.sparse
import torch
from scipy.special import softmax
from torch import nn

from suffice.errors import InputError
from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.readers import torch_graph
from suffice.readers.circuit import Circuit, row_shape, uncertain_labels
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import Interface, UnreadableError
from suffice.readers.scikit import estimators
from suffice.runtime import internals

_RESHAPING = {
    *("Alias", "Clone", "ToCopy", "Reshape", "ReshapeAlias", "View", "UnsafeView", "Expand"),
    *("Squeeze", "Unsqueeze", "T", "Transpose", "Permute"),
}
_PASSING = {*_RESHAPING, "Select", "Slice", "Index", "Unbind", "Split"}
_CLAMPS = {"Clamp", "ClampMin", "ClampMax"}
_LAYERS = {"Addmm", "Addmv", "Mm", "Mv", "Bmm", "Convolution", "NativeBatchNorm", "CudnnBatchNorm"}
_ARITHMETIC = {"Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Sum", "Mean", "Stack", "Cat"}
_POOLS = {"AvgPool2D", "AdaptiveAvgPool2D", "MaxPool2DWithIndices", "AdaptiveMaxPool2D", "Amax"}
_LEAF = "torch::autograd::AccumulateGrad"

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}

_Finding = TypeVar("_Finding")


def interface_of(module: Any) -> Interface:
    if hasattr(module, "predict"):
        return estimators.interface_of(_evaluated(module))
    call = _Call(module)
    interface = partial(Interface, float32=_example(module).dtype == torch.float32)
    if (trial := _trial(call)) is None:
        return interface(call, score=call.numbers, one_output=True)
    tried, rows, scores = trial
    if scores.dtype.kind != "f":
        return Interface(call)
    if scores.shape[1] > 1:
        ways = {"probabilities": call.outputs, "logits": call.softmax}
        score = ways.get(tried.from_autograd(_kind_of_scores, rows) or "")
        return interface(call, classes=tuple(range(scores.shape[1])), score=score)
    call.cut = tried.from_autograd(_cut_of, rows)
    if call.cut is None:
        return interface(call.numbers, score=call.numbers, one_output=True, regressor=True)
    return interface(call, classes=(0, 1), score=call.numbers, one_output=True)


def _trial(call: "_Call") -> tuple["_Call", Any, Any] | None:
    """A call that ends as this one does, rows of zeros for it, and their outputs.

    The shape of a row is not known yet. It is guessed from the first `Linear`; if the module
    convolves or slices before that, only its last layer is tried.
    """
    first = next((part for part in call.module.modules() if isinstance(part, nn.Linear)), None)
    if first is not None:
        with suppress(Exception):
            rows = np.zeros((2, first.in_features))
            return call, rows, call.scores(rows)
    with suppress(Exception):
        tail, shape = torch_graph.last_layer(call.evaluated)
        call, rows = _Call(tail), np.zeros((2, *shape))
        return call, rows, call.scores(rows)
    return None


def read(module: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """Follows `forward`, so that a class of the user's own reads as a `Sequential` does."""
    example, call = _example(module), _Call(module)
    if example.dtype not in _DTYPES:
        raise UnreadableError(f"it computes in {example.dtype}")
    if internals.has_global_forward_hooks():
        raise UnreadableError("PyTorch has forward hooks on every module")
    if any(map(internals.has_forward_hooks, call.evaluated.modules())):
        raise UnreadableError("it has forward hooks")
    circuit, rows = Circuit(_DTYPES[example.dtype]), np.zeros((2, *row_shape(inputs)))
    x = circuit.inputs(inputs.transforms).reshape(1, *call.tensor(rows).shape[1:])
    with torch.no_grad():
        single_on = example.device.type if circuit.dtype is np.float32 else None
        x = torch_graph.follow(torch_graph.traced(call.evaluated, single_on), circuit, x, example)
    logistic = np.size(x) == 2 and call.from_autograd(_kind_of_scores, rows) is not None
    network = circuit.network(x, black_box, 1.0 if logistic else None)
    own = call.outputs(inputs.sample)
    circuit.check(network, inputs.data[: len(own)], own)
    return network


@dataclass(eq=False)
class _Call:
    module: Any
    cut: float | None = None
    """Where a lone output turns to class 1, once that is known."""

    @cached_property
    def evaluated(self) -> Any:
        return _evaluated(self.module)

    @cached_property
    def wants_channels(self) -> bool:
        """Whether grey images must be given an axis for their one channel."""
        with suppress(UnreadableError):
            return torch_graph.starts_with_image(self.evaluated)
        return False

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "cut": self.cut}

    def __call__(self, table: Any) -> Any:
        scores = self.outputs(table)
        if scores.dtype.kind != "f":
            return scores
        if scores.shape[1] > 1:
            return scores.argmax(axis=1)
        if self.cut is None:
            self.cut = self.from_autograd(_cut_of, _rows(table)[:2])
        if self.cut is None:
            raise uncertain_labels("The module")
        return (scores[:, 0] > self.cut).astype(np.int64)

    def numbers(self, table: Any) -> Any:
        scores = self.outputs(table)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def softmax(self, table: Any) -> Any:
        return softmax(self.outputs(table), axis=1)

    def outputs(self, table: Any) -> Any:
        scores = None
        if isinstance(table, np.ndarray) and table.ndim > 2 and table.dtype == np.uint8:
            with suppress(RuntimeError):  # Most take only floats, but some scale bytes alone.
                scores = self.scores(table, torch.uint8)
        scores = self.scores(_rows(table)) if scores is None else scores
        if scores.dtype.kind == "f" and np.isnan(scores).any():
            raise InputError(
                "The module's output is NaN for some rows. Fill in missing values before it "
                "is called, or leave them out of the data."
            )
        return scores

    def scores(self, rows: Any, dtype: Any = None) -> Any:
        module = self.evaluated
        with torch.no_grad():
            output = module(self.tensor(rows, dtype)).cpu()
        return (
            (output.double() if output.is_floating_point() else output)
            .numpy()
            .reshape(len(rows), -1)
        )

    def from_autograd(self, tell: Callable[[Any], _Finding], rows: Any) -> _Finding | None:
        """Calls `tell` on its output, whose autograd graph names the operations that ran."""
        module = self.evaluated
        with (
            _uncompiled(),
            torch.jit.optimized_execution(False),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            try:
                return tell(module(self.tensor(rows).requires_grad_().clone()))
            except Exception:  # It runs, but not with gradients.
                return None

    def tensor(self, rows: Any, dtype: Any = None) -> Any:
        example = _example(self.module)
        rows = rows[:, None] if rows.ndim == 3 and self.wants_channels else rows
        dtype = dtype or example.dtype
        return torch.tensor(np.ascontiguousarray(rows), dtype=dtype, device=example.device)


def _rows(table: Any) -> Any:
    table = table.toarray() if scipy.sparse.issparse(table) else table
    return np.asarray(table.to_numpy() if hasattr(table, "to_numpy") else table, np.float64)


def _example(module: Any) -> Any:
    """A tensor of the dtype, and on the device, that the module works with."""
    return next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(()))


def _evaluated(module: Any) -> Any:
    """A copy after its own `eval()`, which may do more than set flags, and may not be undone."""
    copies: dict[int, Any] = {}
    try:
        twin = copy.deepcopy(module, copies)
    except Exception:
        copies = {id(x): x for part in module.modules() for x in _uncopyable(part)}
        twin = copy.deepcopy(module, copies)
    for part in twin.modules():
        for name, value in vars(part).items():
            cells = value.__closure__ if isinstance(value, FunctionType) else None
            if any(id(cell.cell_contents) in copies for cell in cells or ()):
                vars(part)[name] = _rebound(value, copies)
    with suppress(NotImplementedError):  # An exported module has its mode built in.
        twin.eval()
    return twin


def _uncopyable(part: Any) -> Iterator[Any]:
    """Such as a lock, or a tensor that the last step of training left behind."""
    for value in vars(part).values():
        for held in value.values() if isinstance(value, dict) else [value]:
            try:
                if not isinstance(held, nn.Module):
                    copy.deepcopy(held, {id(part): part})
            except Exception:
                yield held


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """A lambda that uses `self` must use the copy, which `deepcopy` does not see to."""
    cells = tuple(
        CellType(copies[id(cell.cell_contents)]) if id(cell.cell_contents) in copies else cell
        for cell in function.__closure__ or ()
    )
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _uncompiled() -> Any:
    """Compiled code is one step to autograd. The compiler is slow to import, if not in use."""
    if internals.torch_compiler_imported() and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return nullcontext()


def _cut_of(output: Any) -> float | None:
    """The level above which a lone output means class 1; None if that is uncertain."""
    step, low, high = output.grad_fn, -math.inf, math.inf
    while step is not None and _kind(step) in _PASSING | _CLAMPS:
        if _kind(step) in _CLAMPS:
            least, most = internals.clamp_bounds(step)
            if not all(isinstance(end, (int, float, type(None))) for end in (least, most)):
                return None
            low = low if least is None else max(low, least)
            high = high if most is None else min(high, most)
        step = step.next_functions[0][0]
    if step is None or _kind(step) == _LEAF:
        return None
    if _kind(step) == "Sigmoid":
        return 0.5 if low < 0.5 < high else None
    return 0.0 if low < 0 < high and (_kind(step) == "Tanh" or _is_logit(step)) else None


def _kind_of_scores(output: Any) -> Literal["probabilities", "logits"] | None:
    """What several outputs are, if that is certain. Logarithms of probabilities are logits."""
    step = output.grad_fn
    while step is not None and _kind(step) in _RESHAPING:
        step = step.next_functions[0][0]
    if step is None or _kind(step) == _LEAF:
        return None
    if _kind(step) == "Softmax":
        return "probabilities"
    return "logits" if _kind(step) == "LogSoftmax" or _is_logit(step) else None


def _is_logit(last: Any) -> bool:
    """Whether nothing but arithmetic and pooling comes after the last linear layers."""
    waiting, seen = [last], {last, None}
    while waiting:
        step = waiting.pop()
        if _kind(step) in _PASSING | _ARITHMETIC | _POOLS:
            sources = {source for source, _ in step.next_functions} - seen
            waiting += sources
            seen |= sources
        elif _kind(step) not in {*_LAYERS, _LEAF}:
            return False
    return True


def _kind(step: Any) -> str:
    return str(step.name()).partition("Backward")[0]
