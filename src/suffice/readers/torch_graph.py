"""Follows a PyTorch module's `forward`: each step is translated to a rule of `operations`.

`torch.fx` traces it down to functions. Those that only rearrange a tensor are then run by PyTorch
itself, on tensors of integers that stand for the circuit's values. Views of those share their
memory as the real ones do, so a step in place shows wherever it really would. They have two rows,
the second the complement of the first, which reveals any step that mixes rows.
"""

import inspect
import operator
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional

from suffice.errors import summary
from suffice.readers import operations as ops
from suffice.readers.circuit import PLACE, Circuit, Tensor
from suffice.readers.interface import UnreadableError, is_a
from suffice.runtime import internals

_OWNERS = (torch, functional, torch.special, operator)
_SYNONYMS = {
    "truediv": "div",
    "clip": "clamp",
    "log_softmax": "softmax",
    "iadd": "add",
    "isub": "sub",
    "imul": "mul",
    "itruediv": "div",
    "expit": "sigmoid",
    "as_tensor": "tensor",
    **dict.fromkeys(("dropout1d", "dropout2d", "dropout3d", "alpha_dropout"), "dropout"),
}
_REARRANGING = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone"),
    *("permute", "transpose", "movedim", "getitem", "chunk", "split", "cat", "concat", "stack"),
    *("repeat", "expand", "flip"),
}
_ON_CONSTANTS = {"add", "sub", "mul", "div", "neg", "floordiv", "t", "getattr", "tensor"}
_ABOUT_SIZE = {"size", "dim", "shape"}
_ABOUT_TYPE = {"to", "type_as", "float", "dtype", "device"}
_IDLE_OPTIONS = ("inplace", "_stacklevel", "return_indices")
"""A pool that does return indices is traced under another name."""
_CONVOLUTIONS = (functional.conv1d, functional.conv2d, functional.conv3d)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class _Proxy(fx.Proxy):  # type: ignore[misc]
    """fx would record `x += y` as `x = x + y`, which other names for `x` do not see."""

    def _in_place(self, function: Any, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    __iadd__ = partialmethod(_in_place, operator.iadd)
    __isub__ = partialmethod(_in_place, operator.isub)
    __imul__ = partialmethod(_in_place, operator.imul)
    __itruediv__ = partialmethod(_in_place, operator.itruediv)


class _Tracer(fx.Tracer):  # type: ignore[misc]
    """Also watches the state that changes how a step computes, which no graph records."""

    def __init__(self, single_on: str | None) -> None:
        super().__init__()
        self._device = single_on

    def proxy(self, node: Any) -> Any:
        return _Proxy(node, self)

    def create_node(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        if self._device and torch.is_autocast_enabled(self._device):
            raise UnreadableError("it runs under autocast, at reduced precision")
        if self._device and not _in_full(self._device, target in _CONVOLUTIONS):
            raise UnreadableError("PyTorch is set to multiply or convolve at reduced precision")
        return super().create_node(kind, target, *args, **kwargs)

    def call_module(self, m: Any, forward: Any, args: Any, kwargs: Any) -> Any:
        if is_a(m, "OptimizedModule"):
            return internals.original_module(m)(*args, **kwargs)
        if m.training:
            raise UnreadableError(f"its forward puts a {type(m).__name__} in training mode")
        if type(m) in _BATCH_NORMS and "forward" not in vars(m):  # Its checks cannot be traced.
            (x,), statistics = args, (m.running_mean, m.running_var)
            return functional.batch_norm(x, *statistics, m.weight, m.bias, eps=m.eps)
        try:  # Not the given `forward`, which runs the compiled code after `Module.compile`.
            return m.forward(*args, **kwargs)
        except UnreadableError:
            raise
        except Exception as error:
            name = type(m).__name__
            cause = f"its {name} cannot be traced ({summary(error)}); its export to ONNX may be"
            raise UnreadableError(cause + " read") from error


def _in_full(device: str, convolves: bool) -> bool:
    backends = torch.backends
    try:
        products = backends.cuda if device == "cuda" else backends.mkldnn
        windows = backends.cudnn if device == "cuda" else backends.mkldnn
        return (windows.conv if convolves else products.matmul).fp32_precision in ("none", "ieee")
    except AttributeError:  # Before PyTorch 2.9, one setting serves every device.
        coarse = convolves and device == "cuda" and backends.cudnn.allow_tf32
        return not coarse and torch.get_float32_matmul_precision() == "highest"


def traced(module: Any, single_on: str | None = None) -> Any:
    """The `fx.GraphModule` of a module in evaluation mode. `single_on` is the device on which it
    must compute in full float32, if any."""
    root = nn.Sequential(module)
    try:
        return fx.GraphModule(root, _Tracer(single_on).trace(root))
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"its forward cannot be traced ({summary(error)})") from error


def last_layer(module: Any) -> tuple[Any, tuple[int, ...]]:
    """A module that does the steps from its last layer on, and a shape that suits a row of it."""
    tail = traced(module)
    first, *steps = tail.graph.nodes
    last = [node for node in steps if node.target in (functional.linear, *_CONVOLUTIONS)][-1]
    last.update_arg(0, first)
    for node in reversed(steps[:-1]):
        if not node.users:
            tail.graph.erase_node(node)
    tail.recompile()
    return tail, tuple(operator.attrgetter(last.args[1].target)(tail).shape[1:])


def starts_with_image(module: Any) -> bool:
    """Whether its rows go straight into a convolution of two dimensions."""
    first = next(iter(traced(module).graph.nodes))
    return any(node.target is functional.conv2d for node in first.users)


def follow(graph: Any, circuit: Circuit, x: Tensor, example: Any) -> Any:
    """What a traced module makes of `x`, which has the dtype and the device of `example`."""
    first, *steps, last = graph.graph.nodes
    values, varying, sizes = {first: _doubled(x)}, {first}, set[Any]()
    for node in steps:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(graph)
            continue
        name, operation, in_place = _operation(node)
        given = set(node.all_input_nodes)
        arguments, options = fx.map_arg((node.args, node.kwargs), values.get)
        asked = node.args[1] if operation == "getattr" else operation
        if asked in _ABOUT_TYPE and not given & sizes:
            values[node] = _typed(node, values, varying, example)
            varying |= {node} if operation != "getattr" and node.args[0] in varying else set()
            continue
        is_constant = operation in _ON_CONSTANTS | _REARRANGING and not given & varying
        if is_constant or asked in _ABOUT_SIZE:
            if in_place and torch.is_tensor(arguments[0]):
                raise UnreadableError(f"its step {name!r} changes a stored tensor")
            values[node] = _run(node, arguments, options)
            sizes |= {node} if given & (varying | sizes) else set()
            continue
        varying.add(node)
        if any(isinstance(each, torch.dtype) for each in (*arguments, *options.values())):
            raise UnreadableError(f"its step {name!r} changes the dtype")
        if operation in _REARRANGING:
            values[node] = _rearranged(node, varying, arguments, options)
        elif operation not in _RULES or not given & varying:
            raise UnreadableError(f"its step {name!r} is neither linear nor ReLU")
        elif given & sizes and "pool" not in operation:
            raise UnreadableError(f"its step {name!r} computes with the size of a tensor")
        else:
            inputs = {x: _single(values[x]) if x in varying else _array(values[x]) for x in given}
            result = _doubled(_applied(node, partial(_RULES[operation], circuit), inputs))
            if in_place and node.args[0] not in varying:
                raise UnreadableError(f"its step {name!r} changes a stored tensor")
            aliases = in_place or operation == "dropout"
            values[node] = arguments[0].copy_(result) if aliases else result
    (output,) = last.args
    return _single(values[output]) if isinstance(output, fx.Node) and output in varying else None


def _operation(node: Any) -> tuple[str, str, bool]:
    """The name of a step, the operation that it does, and whether it does that in place."""
    name = str(getattr(node.target, "__name__", node.target))
    known = node.op == "call_method" or node.target is getattr
    if not (known or any(getattr(owner, name, None) is node.target for owner in _OWNERS)):
        return name, "", False
    in_place = name.endswith("_") or name in ("iadd", "isub", "imul", "itruediv")
    plain = name.removesuffix("_")
    return name, _SYNONYMS.get(plain, plain), in_place or bool(node.kwargs.get("inplace"))


def _run(node: Any, arguments: Any, options: Any) -> Any:
    if node.op == "call_function":
        return node.target(*arguments, **options)
    # What can be viewed depends on the layout in memory, which may be another in the real tensor.
    method = "reshape" if node.target == "view" else node.target
    return getattr(arguments[0], method)(*arguments[1:], **options)


def _typed(node: Any, values: dict[Any, Any], varying: set[Any], example: Any) -> Any:
    """A step that asks for a dtype or a device, or converts to one, is tried on `example`."""
    given = fx.map_arg((node.args, node.kwargs), lambda x: example if x in varying else values[x])
    result = _run(node, *given)
    if node.args[0] not in varying or node.target is getattr:
        return result
    if result is not example:
        raise UnreadableError(f"its step {node.target!r} changes the dtype or the device")
    return values[node.args[0]]


def _rearranged(node: Any, varying: set[Any], arguments: Any, options: Any) -> Any:
    sources: list[Any] = []
    fx.map_arg(node.args[:1], sources.append)
    if set(sources) != varying.intersection(node.all_input_nodes):
        raise UnreadableError("it joins a layer with a constant, or picks by values that vary")
    try:
        return _run(node, arguments, options)
    except (RuntimeError, IndexError) as error:
        raise UnreadableError(f"it cannot reshape a batch ({summary(error)})") from error


def _applied(node: Any, rule: Callable[..., Tensor], inputs: dict[Any, Any]) -> Tensor:
    arguments, options = fx.map_arg((node.args, node.kwargs), inputs.get)
    options = {name: value for name, value in options.items() if name not in _IDLE_OPTIONS}
    try:
        inspect.signature(rule).bind(*arguments, **options)
    except TypeError:
        raise UnreadableError(f"its step {_operation(node)[0]!r} has options") from None
    return rule(*arguments, **options)


def _doubled(x: Tensor) -> Any:
    codes = np.ascontiguousarray(x).view(np.int64)
    return torch.from_numpy(np.concatenate([codes, ~codes]))


def _single(codes: Any) -> Tensor:
    half = len(codes) // 2 if torch.is_tensor(codes) and codes.ndim else 0
    if not half or not torch.equal(codes[:half], ~codes[half:]) or codes[:half].min() < 0:
        raise UnreadableError("it has a step that mixes rows")
    return np.array(codes[:half].numpy(), order="C").view(PLACE)


def _array(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    if type(value) not in (torch.Tensor, nn.Parameter) or value.layout != torch.strided:
        raise UnreadableError("its weights are not plain dense tensors")
    return value.detach().cpu().double().numpy()


# The rules from here on name their parameters as PyTorch does.


def _window(n: int, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> ops.Window:
    size, stride, dilation = (np.broadcast_to(x, n) for x in (size, stride or size, dilation))
    if isinstance(padding, str):
        both = (size - 1) * dilation * (padding == "same")
    else:
        both = 2 * np.broadcast_to(padding, n)
    return ops.Window(size, stride, dilation, both // 2, both - both // 2, ceil)


def _conv(
    c: Circuit,
    x: Tensor,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    window = _window(weight.ndim - 2, weight.shape[2:], stride, padding, dilation, False)
    return ops.convolve(c, x, window, weight, bias, groups)


def _max_pool(
    n: int,
    c: Circuit,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    return ops.max_pool(c, x, _window(n, kernel_size, stride, padding, dilation, ceil_mode))


def _average_pool(
    n: int,
    c: Circuit,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    if divisor_override:
        raise UnreadableError("its average pool has a divisor of its own")
    window = _window(n, kernel_size, stride, padding, 1, ceil_mode)
    return ops.average_pool(c, x, window, count_include_pad)


def _adaptive_pool(rule: Any, n: int, c: Circuit, x: Tensor, output_size: Any) -> Tensor:
    return ops.adaptive_pool(c, x, np.broadcast_to(output_size, n).tolist(), rule)


def _batch_norm(c: Circuit, x: Tensor, mean: Any, variance: Any, **given: Any) -> Tensor:
    if given["training"] or mean is None:
        raise UnreadableError("its step 'batch_norm' uses the statistics of each batch")
    return ops.normalise(c, x, mean, variance, given["weight"], given["bias"], given["eps"])


def _dropout(c: Circuit, x: Tensor, p: float, training: bool) -> Tensor:
    if training is not False:
        raise UnreadableError("its step 'dropout' drops units at random")
    return x


def _pad(c: Circuit, x: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    widths = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    return ops.pad(c, x, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode), value)


def _reduction(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda c, x, dim=None, keepdim=False: rule(c, x, dim, keepdim)


_RULES: dict[str, Callable[..., Tensor]] = {
    "add": ops.add,
    "amax": _reduction(ops.largest),
    "batch_norm": _batch_norm,
    "clamp": lambda c, x, min=None, max=None: ops.clamp(c, x, min, max),
    "div": ops.divide,
    "double": lambda c, x: x,
    "dropout": _dropout,
    "exp": ops.exp,
    "hardtanh": lambda c, x, min_val=-1.0, max_val=1.0: ops.clamp(c, x, min_val, max_val),
    "leaky_relu": lambda c, x, negative_slope=0.01: ops.leaky_relu(c, x, negative_slope),
    "linear": lambda c, x, weight, bias=None: ops.linear(c, x, weight.T, bias),
    "matmul": ops.linear,
    "mean": _reduction(ops.mean),
    "mul": ops.multiply,
    "neg": lambda c, x: ops.rescale(c, x, -1.0),
    "pad": _pad,
    "prelu": lambda c, x, weight: ops.leaky_relu(c, x, ops.per_channel(weight, x)),
    "relu": Circuit.relu,
    "relu6": lambda c, x: ops.clamp(c, x, 0.0, 6.0),
    "sigmoid": ops.sigmoid,
    "softmax": lambda c, x, dim=None, dtype=None: ops.softmax(c, x, 1 if dim is None else dim),
    "sub": ops.subtract,
    "sum": _reduction(ops.total),
}
"""By operation, a function of the circuit and the step's arguments."""
for _n in (1, 2, 3):
    _RULES[f"conv{_n}d"] = _conv
    _RULES[f"max_pool{_n}d"] = partial(_max_pool, _n)
    _RULES[f"avg_pool{_n}d"] = partial(_average_pool, _n)
    _RULES[f"adaptive_max_pool{_n}d"] = partial(_adaptive_pool, ops.largest, _n)
    _RULES[f"adaptive_avg_pool{_n}d"] = partial(_adaptive_pool, ops.mean, _n)
