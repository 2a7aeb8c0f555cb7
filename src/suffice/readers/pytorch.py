"""PyTorch modules: any of them as a black box, and chains of Linear and ReLU exactly.

A copy is run, after `eval()`. With several outputs the class is the index of the largest. With
one, it is 1 above zero for a logit, or a half for a sigmoid's output; any other is a regressor's.
The autograd graph tells which it is. The layers are found by tracing `forward` with `torch.fx`.
"""

import copy
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from types import CellType, FunctionType
from typing import Any, Literal, TypeVar

import numpy as np
import scipy.sparse
import torch
from scipy.special import softmax
from torch import fx, nn
from torch.nn import functional

from suffice.errors import InputError, summary
from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.chain import Chain, uncertain_labels
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import Interface, UnreadableError, is_a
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
_LEAF = "torch::autograd::AccumulateGrad"

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}

_Finding = TypeVar("_Finding")

_SPELLINGS: dict[str, tuple[Any, ...]] = {
    "linear": (nn.Linear,),
    "batchnorm": (nn.BatchNorm1d,),
    "relu": (nn.ReLU, functional.relu, functional.relu_, torch.relu, torch.relu_, "relu", "relu_"),
    "leaky": (nn.LeakyReLU, functional.leaky_relu, functional.leaky_relu_),
    "prelu": (nn.PReLU,),
    "add": (operator.add, torch.add, "add"),
    "sub": (operator.sub, torch.sub, "sub"),
    "mul": (operator.mul, torch.mul, "mul"),
    "div": (operator.truediv, torch.div, "div"),
    "neg": (operator.neg, torch.neg, "neg"),
    "exp": (torch.exp, "exp"),
    "sigmoid": (
        *(nn.Sigmoid, functional.sigmoid, torch.sigmoid, torch.sigmoid_),
        *("sigmoid", "sigmoid_"),
    ),
    "softmax": (
        *(nn.Softmax, functional.softmax, torch.softmax, torch.special.softmax, "softmax"),
        *(nn.LogSoftmax, functional.log_softmax, torch.log_softmax, torch.special.log_softmax),
        "log_softmax",
    ),
    "clamp": (torch.clamp, torch.clip, "clamp", "clip"),
    "dropout": (nn.Dropout, nn.AlphaDropout, functional.dropout, functional.alpha_dropout),
    "idle": (
        *(nn.Identity, nn.Flatten, torch.flatten, torch.squeeze, torch.reshape, torch.clone),
        *("flatten", "squeeze", "squeeze_", "view", "reshape", "contiguous", "clone", "double"),
    ),
}
"""The classes, functions and tensor methods that do each operation."""
_OPERATIONS = {each: name for name, spellings in _SPELLINGS.items() for each in spellings}


def interface_of(module: Any) -> Interface:
    if hasattr(module, "predict"):
        return estimators.interface_of(_evaluated(module))
    call = _Call(module)
    if (trial := _trial(call)) is None:
        return Interface(call, score=call.numbers, one_output=True)
    rows, scores = trial
    if scores.dtype.kind != "f":
        return Interface(call)
    if scores.shape[1] > 1:
        ways = {"probabilities": call.outputs, "logits": call.softmax}
        score = ways.get(call.from_autograd(_kind_of_scores, rows) or "")
        return Interface(call, classes=tuple(range(scores.shape[1])), score=score)
    call.cut = call.from_autograd(_cut_of, rows)
    if call.cut is None:
        return Interface(call.numbers, score=call.numbers, one_output=True, regressor=True)
    return Interface(call, classes=(0, 1), score=call.numbers, one_output=True)


def _trial(call: "_Call") -> tuple[Any, Any] | None:
    """Rows of zeros and their outputs. The width is a guess: the module may reshape or slice."""
    first = next((part for part in call.module.modules() if isinstance(part, nn.Linear)), None)
    if first is not None:
        with suppress(Exception):
            rows = np.zeros((2, first.in_features))
            return rows, call.scores(rows)
    return None


def read(module: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """Follows `forward`, so that a class of the user's own reads as a `Sequential` does."""
    example = _example(module)
    if example.dtype not in _DTYPES:
        raise UnreadableError(f"it computes in {example.dtype}")
    chain = Chain(inputs.transforms, _DTYPES[example.dtype])
    call, rows = _Call(module), np.zeros((2, len(inputs.transforms)))
    with torch.no_grad():
        _trace_into(call.evaluated, chain, example.device.type)
    if chain.width == 2 and call.from_autograd(_kind_of_scores, rows) is not None:
        return chain.network(black_box, logistic_scale=1.0)
    return chain.network(black_box)


@dataclass(eq=False)
class _Call:
    module: Any
    cut: float | None = None
    """Where a lone output turns to class 1, once that is known."""

    @cached_property
    def evaluated(self) -> Any:
        return _evaluated(self.module)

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
        scores = self.scores(_rows(table))
        if scores.dtype.kind == "f" and np.isnan(scores).any():
            raise InputError(
                "The module's output is NaN for some rows. Fill in missing values before it "
                "is called, or leave them out of the data."
            )
        return scores

    def scores(self, rows: Any) -> Any:
        module = self.evaluated
        with torch.no_grad():
            output = module(self._tensor(rows)).cpu()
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
                return tell(module(self._tensor(rows).requires_grad_().clone()))
            except Exception:  # It runs, but not with gradients.
                return None

    def _tensor(self, rows: Any) -> Any:
        example = _example(self.module)
        return torch.tensor(np.ascontiguousarray(rows), dtype=example.dtype, device=example.device)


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


def _trace_into(module: Any, chain: Chain, device: str) -> None:
    """Adds the steps of `forward` to the chain. The module must be in evaluation mode."""
    if internals.has_global_forward_hooks():
        raise UnreadableError("PyTorch has forward hooks on every module")
    if any(map(internals.has_forward_hooks, module.modules())):
        raise UnreadableError("it has forward hooks")
    root = nn.Sequential(module)
    for node in _steps(root, _ForwardTracer(device, chain.dtype)):
        _follow(chain, node, root)


class _ForwardTracer(fx.Tracer):  # type: ignore[misc]
    """Also watches the state that changes how a step computes, which no graph records."""

    def __init__(self, device: str, dtype: Any) -> None:
        super().__init__()
        self._device, self._dtype = device, dtype

    def create_node(self, *args: Any, **kwargs: Any) -> Any:
        if self._dtype == np.float32 and torch.is_autocast_enabled(self._device):
            raise UnreadableError("it runs under autocast, at reduced precision")
        if self._dtype == np.float32 and not _multiplies_in_full(self._device):
            raise UnreadableError("PyTorch is set to multiply matrices at reduced precision")
        return super().create_node(*args, **kwargs)

    def call_module(self, m: Any, forward: Any, args: Any, kwargs: Any) -> Any:
        if is_a(m, "OptimizedModule"):
            return internals.original_module(m)(*args, **kwargs)
        if m.training:
            raise UnreadableError(f"its forward puts a {type(m).__name__} in training mode")
        # Not the given `forward`, which runs the compiled code after `Module.compile`.
        return super().call_module(m, m.forward, args, kwargs)

    def is_leaf_module(self, m: Any, module_qualified_name: str) -> bool:
        return "forward" not in vars(m) and bool(super().is_leaf_module(m, module_qualified_name))


def _multiplies_in_full(device: str) -> bool:
    backend = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    try:
        return backend.matmul.fp32_precision in ("none", "ieee")
    except AttributeError:  # Before PyTorch 2.9, one setting serves every device.
        return bool(torch.get_float32_matmul_precision() == "highest")


def _steps(root: Any, tracer: _ForwardTracer) -> Iterator[Any]:
    """The node of each operation that `forward` does on the rows."""
    try:
        nodes = list(tracer.trace(root).nodes)
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"its forward cannot be traced ({summary(error)})") from error
    current = nodes[0]
    for node in nodes[1:]:
        if _is_aside(node):
            continue
        if [each for each in node.all_input_nodes if not _is_aside(each)] != [current]:
            raise UnreadableError(f"its step {_name(node)!r} is not in a plain chain of layers")
        current = node
        if node.op != "output":
            yield node


def _is_aside(node: Any) -> bool:
    """Whether it is a stored tensor or a size, and so holds none of the rows' values."""
    return bool(node.op == "get_attr") or _asks_for_shape(node)


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _asks_for_shape(node: Any) -> bool:
    if node.op == "call_function" and _name(node) == "getitem":
        return isinstance(node.args[0], fx.Node) and _asks_for_shape(node.args[0])
    if node.op == "call_method":
        return bool(node.target == "size")
    return bool(node.target is getattr and node.args[1] == "shape")


def _follow(chain: Chain, node: Any, root: Any) -> None:
    part: Any = root.get_submodule(node.target) if node.op == "call_module" else None
    operation = _OPERATIONS.get(node.target if part is None else type(part))
    name = _name(node) if part is None else type(part).__name__.lower()
    if any(isinstance(each, torch.dtype) for each in (*node.args, *node.kwargs.values())):
        raise UnreadableError(f"its step {name!r} changes the dtype")
    if operation == "linear":
        bias = 0.0 if part.bias is None else _array(part.bias)
        chain.affine(Layer.of(_array(part.weight).T, bias, chain.dtype))
    elif operation == "batchnorm" and part.running_mean is not None:
        mean, variance = _array(part.running_mean), _array(part.running_var) + part.eps
        scale = 1.0 if part.weight is None else _array(part.weight)
        chain.normalise(mean, variance, scale, 0.0 if part.bias is None else _array(part.bias))
    elif operation in ("add", "sub", "mul", "div"):
        chain.combine(operation, *_operands(node, root))
    elif operation == "neg":
        chain.rescale(-1.0, 0.0)
    elif operation == "dropout":
        if _argument(node, part, "training", 2) is not False:
            raise UnreadableError(f"its step {name!r} drops units at random")
    elif operation != "idle":
        _activate(chain, operation, name, node, part)


def _activate(chain: Chain, operation: str | None, name: str, node: Any, part: Any) -> None:
    if operation == "relu":
        chain.relu()
    elif operation == "leaky":
        chain.leaky_relu(_number(node, part, "negative_slope", 1, 0.01))
    elif operation == "prelu":
        chain.leaky_relu(_array(part.weight))
    elif operation == "exp":
        chain.exp()
    elif operation == "sigmoid":
        chain.sigmoid()
    elif operation == "softmax" and _argument(node, part, "dim", 1) in (1, -1, None):
        chain.softmax()
    elif operation == "clamp":
        low = _number(node, None, "min", 1, -math.inf)
        chain.clamp(low, _number(node, None, "max", 2, math.inf))
    else:
        raise UnreadableError(f"its step {name!r} is neither Linear nor ReLU")


def _operands(node: Any, root: Any) -> list[Any]:
    """Both sides of an arithmetic step, with None for the one that comes from the rows."""

    def operand(each: Any) -> Any:
        if not isinstance(each, fx.Node):
            return np.array(each, dtype=np.float64)
        if _asks_for_shape(each):
            raise UnreadableError(f"its step {_name(node)!r} computes with the size of a tensor")
        return _array(operator.attrgetter(each.target)(root)) if _is_aside(each) else None

    if node.kwargs or len(node.args) != 2:
        raise UnreadableError(f"its step {_name(node)!r} has options")
    operands = [operand(each) for each in node.args]
    if all(each is None for each in operands):
        raise UnreadableError(f"its step {_name(node)!r} is not in a plain chain of layers")
    return operands


def _number(node: Any, part: Any, name: str, position: int, absent: float) -> float:
    number = _argument(node, part, name, position)
    if isinstance(number, fx.Node):
        raise UnreadableError(f"the {name} of its step {_name(node)!r} is not a plain number")
    return absent if number is None else float(number)


def _argument(node: Any, part: Any, name: str, position: int) -> Any:
    if part is not None:
        return getattr(part, name)
    return node.args[position] if len(node.args) > position else node.kwargs.get(name)


def _array(tensor: Any) -> Any:
    if type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.layout != torch.strided:
        raise UnreadableError("its weights are not plain dense tensors")
    return tensor.detach().cpu().double().numpy()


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
