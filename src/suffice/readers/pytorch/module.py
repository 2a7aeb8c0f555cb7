"""PyTorch modules: any of them as a black box, and chains of Linear and ReLU exactly.

A module is run as in `eval()`. With several outputs the class is the index of the largest. With
one, it is 1 above a stated level; else above zero for a logit, or a half for a sigmoid's output.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import nn

from suffice.errors import InputError
from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.readers.chain import Chain
from suffice.readers.cutoff import nothing_to_cut, uncertain_labels
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import Interface, UnreadableError
from suffice.readers.pytorch.output import cut_of
from suffice.readers.pytorch.tracing import follow
from suffice.readers.scikit import estimators
from suffice.runtime import internals

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


def interface_of(module: Any, level: float | None = None) -> Interface:
    if level is not None:
        return Interface(_Call(module, level), classes=(0, 1))
    if hasattr(module, "predict"):
        return estimators.interface_of(module)
    first = next((part for part in module.modules() if isinstance(part, nn.Linear)), None)
    call = _Call(module)
    if first is not None:
        # Only a guess at the width: the module may reshape or slice its input first.
        with suppress(Exception):
            scores = call.scores(np.zeros((2, first.in_features)))
            if scores.dtype.kind == "f":
                return Interface(call, classes=tuple(range(max(2, scores.shape[1]))))
    return Interface(call)


def read(module: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """Follows `forward`, so that a class of the user's own reads as a `Sequential` does."""
    example = _example(module)
    if example.dtype not in _DTYPES:
        raise UnreadableError(f"it computes in {example.dtype}")
    chain = Chain(inputs.transforms, _DTYPES[example.dtype])
    with _evaluating(module), torch.no_grad():
        follow(module, chain, example.device.type)
    return chain.network(black_box, None)


@dataclass(eq=False)
class _Call:
    module: Any
    cut: float | None = None
    """Where a lone output turns to class 1, once that is known."""

    def __call__(self, table: Any) -> Any:
        table = table.toarray() if scipy.sparse.issparse(table) else table
        rows = np.asarray(table.to_numpy() if hasattr(table, "to_numpy") else table, np.float64)
        scores = self.scores(rows)
        if self.cut is not None and (scores.dtype.kind != "f" or scores.shape[1] > 1):
            raise nothing_to_cut("The module")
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
            self.cut = self._evident_cut(rows[:2])
        return (scores[:, 0] > self.cut).astype(np.int64)

    def scores(self, rows: Any) -> Any:
        with _evaluating(self.module), torch.no_grad():
            output = self.module(self._tensor(rows)).cpu()
        return (
            (output.double() if output.is_floating_point() else output)
            .numpy()
            .reshape(len(rows), -1)
        )

    def _evident_cut(self, rows: Any) -> float:
        with (
            _evaluating(self.module),
            _uncompiled(),
            torch.jit.optimized_execution(False),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            try:
                cut = cut_of(self.module(self._tensor(rows).requires_grad_().clone()))
            except RuntimeError as error:  # It runs, but not with gradients.
                raise uncertain_labels("The module") from error
        if cut is None:
            raise uncertain_labels("The module")
        return cut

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


def _uncompiled() -> Any:
    """Compiled code is one step to autograd. The compiler is slow to import, if not in use."""
    if internals.torch_compiler_imported() and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return nullcontext()
