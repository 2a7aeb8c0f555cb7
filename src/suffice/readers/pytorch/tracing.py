"""Follows a PyTorch module's `forward`, and accepts only the very operations that it knows."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional

from suffice.errors import summary
from suffice.models.layers import Layer
from suffice.readers.chain import Chain
from suffice.readers.interface import UnreadableError, is_a
from suffice.runtime import internals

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


def follow(module: Any, chain: Chain, device: str) -> None:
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
