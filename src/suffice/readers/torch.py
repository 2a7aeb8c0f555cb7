"""PyTorch modules: any of them as a black box, and chains of Linear and ReLU exactly.

A module is run as in `eval()`. With several outputs the class is the index of the largest. With
one, it is 1 above zero, or above a half if the output comes from a sigmoid.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from suffice.errors import InputError, summary
from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.chain import Chain
from suffice.readers.feeds import Feed
from suffice.readers.interface import Interface, UnreadableError

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}
_IDLE = ("identity", "dropout", "alphadropout", "contiguous", "clone")
_RESHAPING = ("flatten", "squeeze", "view", "reshape")
_RESHAPING_GRADIENTS = ("Squeeze", "View", "UnsafeView", "Reshape", "Select", "Clone")


def interface_of(module: Any) -> Interface:
    first = next((part for part in module.modules() if isinstance(part, nn.Linear)), None)
    call = _Call(module)
    if first is not None:
        # Only a guess at the width: the module may reshape or slice its input first.
        with suppress(Exception):
            scores = call.scores(np.zeros((2, first.in_features)))
            if scores.dtype.kind == "f":
                return Interface(call, classes=tuple(range(max(2, scores.shape[1]))))
    return Interface(call)


def read_network(module: Any, feeds: Sequence[Feed], black_box: BlackBox) -> Network:
    """Follows `forward`, so that a class of the user's own reads as a `Sequential` does."""
    example = _example(module)
    if example.dtype not in _DTYPES:
        raise UnreadableError(f"it computes in {example.dtype}")
    if example.dtype == torch.float32 and torch.get_float32_matmul_precision() != "highest":
        raise UnreadableError("PyTorch is set to multiply matrices at reduced precision")
    if any(part._forward_hooks or part._forward_pre_hooks for part in module.modules()):
        raise UnreadableError("it has forward hooks")
    chain = Chain(feeds, _DTYPES[example.dtype])
    for name, step in _steps(module):
        _follow(chain, name, step)
    return chain.network(black_box)


@dataclass(eq=False)
class _Call:
    module: Any
    cut: float | None = None
    """Where a lone output turns to class 1, once that is known."""

    def __call__(self, table: Any) -> Any:
        rows = np.asarray(table.to_numpy() if hasattr(table, "to_numpy") else table, np.float64)
        scores = self.scores(rows)
        if scores.dtype.kind != "f":
            return scores
        if np.isnan(scores).any():
            raise InputError(
                "The module's output is NaN for some rows. Fill in missing values before it "
                "is called, or leave them out of the data."
            )
        if scores.shape[1] > 1:
            return scores.argmax(axis=1)
        if self.cut is None:
            self.cut = 0.5 if self._ends_in_sigmoid(rows[:2]) else 0.0
        return (scores[:, 0] > self.cut).astype(np.int64)

    def scores(self, rows: Any) -> Any:
        with _evaluating(self.module), torch.no_grad():
            output = self.module(self._tensor(rows)).cpu()
        return (
            (output.double() if output.is_floating_point() else output)
            .numpy()
            .reshape(len(rows), -1)
        )

    def _ends_in_sigmoid(self, rows: Any) -> bool:
        """The autograd graph names the last operation, however `forward` spells it."""
        with _evaluating(self.module), torch.inference_mode(False), torch.enable_grad():
            step = self.module(self._tensor(rows).requires_grad_().clone()).grad_fn
        while step is not None and step.name().startswith(_RESHAPING_GRADIENTS):
            step = step.next_functions[0][0]
        if step is None:
            raise InputError(
                "The module gives one number a row, which may be a logit, a probability or a "
                "label. Pass a function that returns the labels."
            )
        return bool(step.name().startswith("Sigmoid"))

    def _tensor(self, rows: Any) -> Any:
        example = _example(self.module)
        return torch.tensor(np.ascontiguousarray(rows), dtype=example.dtype, device=example.device)


def _example(module: Any) -> Any:
    """A tensor of the dtype, and on the device, that the module works with."""
    return next((p for p in module.parameters() if p.is_floating_point()), torch.zeros(()))


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode, after which each part is back in the mode that the user left it in."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _steps(module: Any) -> Iterator[tuple[str, Any]]:
    """Each operation of `forward`: its name in lower case, and its submodule or its node."""
    root = nn.Sequential(module)
    try:
        with _evaluating(module):
            nodes = list(fx.Tracer().trace(root).nodes)
    except Exception as error:
        raise UnreadableError(f"its forward cannot be traced ({summary(error)})") from error
    current = nodes[0]
    for node in nodes[1:]:
        if _asks_for_shape(node):
            continue
        name = getattr(node.target, "__name__", str(node.target))
        if [each for each in node.all_input_nodes if not _asks_for_shape(each)] != [current]:
            raise UnreadableError(f"its step {name!r} is not part of a plain chain of layers")
        current = node
        if node.op == "call_module":
            part = root.get_submodule(node.target)
            yield type(part).__name__.lower(), part
        elif node.op != "output":
            yield name.replace("_", ""), node


def _asks_for_shape(node: Any) -> bool:
    name = getattr(node.target, "__name__", node.target)
    if name == "getitem":
        return isinstance(node.args[0], fx.Node) and _asks_for_shape(node.args[0])
    return bool(name == "size" or (name == "getattr" and node.args[1] == "shape"))


def _follow(chain: Chain, name: str, step: Any) -> None:
    if type(step) is nn.Linear:
        bias = 0.0 if step.bias is None else _array(step.bias)
        chain.affine(Layer.of(_array(step.weight).T, bias, chain.dtype))
    elif type(step) is nn.BatchNorm1d and step.running_mean is not None:
        mean, variance = _array(step.running_mean), _array(step.running_var) + step.eps
        scale, shift = map(_array, (step.weight, step.bias)) if step.affine else (1.0, 0.0)
        chain.normalise(mean, variance, scale, shift)
    elif name == "relu":
        chain.relu()
    elif name == "sigmoid":
        chain.sigmoid()
    elif name in ("softmax", "logsoftmax") and _argument(step, "dim", 1) in (1, -1, None):
        chain.softmax()
    elif name not in _IDLE + _RESHAPING or (name == "dropout" and _drops_always(step)):
        raise UnreadableError(f"its step {name!r} is neither Linear nor ReLU")


def _drops_always(step: Any) -> bool:
    return isinstance(step, fx.Node) and _argument(step, "training", 2) is not False


def _argument(step: Any, name: str, position: int) -> Any:
    if not isinstance(step, fx.Node):
        return getattr(step, name)
    return step.args[position] if len(step.args) > position else step.kwargs.get(name)


def _array(tensor: Any) -> Any:
    return tensor.detach().cpu().double().numpy()
