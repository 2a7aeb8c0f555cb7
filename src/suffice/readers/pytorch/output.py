"""Tells a logit from a probability by the autograd graph, which names the operations that ran."""

import math
from typing import Any, Literal

from suffice.runtime import internals

_RESHAPING = {
    *("Alias", "Clone", "ToCopy", "Reshape", "ReshapeAlias", "View", "UnsafeView", "Expand"),
    *("Squeeze", "Unsqueeze", "T", "Transpose", "Permute"),
}
_PASSING = {*_RESHAPING, "Select", "Slice", "Index", "Unbind", "Split"}
_CLAMPS = {"Clamp", "ClampMin", "ClampMax"}
_LAYERS = {"Addmm", "Addmv", "Mm", "Mv", "Bmm", "Convolution", "NativeBatchNorm", "CudnnBatchNorm"}
_ARITHMETIC = {"Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Sum", "Mean", "Stack", "Cat"}
_LEAF = "torch::autograd::AccumulateGrad"


def cut_of(output: Any) -> float | None:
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


def scores_of(output: Any) -> Literal["probabilities", "logits"] | None:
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
    """Whether nothing but arithmetic comes after the last linear layers."""
    waiting, seen = [last], {last, None}
    while waiting:
        step = waiting.pop()
        if _kind(step) in _PASSING | _ARITHMETIC:
            sources = {source for source, _ in step.next_functions} - seen
            waiting += sources
            seen |= sources
        elif _kind(step) not in {*_LAYERS, _LEAF}:
            return False
    return True


def _kind(step: Any) -> str:
    return str(step.name()).partition("Backward")[0]
