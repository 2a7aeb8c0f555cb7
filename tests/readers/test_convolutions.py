"""Convolutional and branching networks are read to the scores that their libraries give."""

import contextlib
import io
import itertools
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import suffice
from suffice.readers import operations

onnx, torch = pytest.importorskip("onnx"), pytest.importorskip("torch")
from tests.convolutions import KINDS, Builder, outputs, pixels, tiny_network  # noqa: E402

nn, F = torch.nn, torch.nn.functional
SHAPE = (2, 5, 6)
slow = pytest.mark.slow


def images(shape=SHAPE, count=12):
    return pixels(shape, count).to_numpy().reshape(-1, *shape) * 2 - 1


def assert_same_scores(model, X, own):
    form = suffice.Explainer(model, X)._context.form
    assert form.name in ("network", "linear")
    rows = X.reshape(len(X), -1).astype(np.float64)
    scores, errors = form.scores(rows)
    assert (np.abs(scores - own.reshape(len(X), -1)) <= errors).all()
    assert errors.max() < 1e-2
    np.testing.assert_allclose(form.plain_scores(rows), scores, atol=1e-12)


class Net(nn.Module):
    """A convolution, `middle(self, x)`, and a last layer."""

    def __init__(self, middle, *parts):
        super().__init__()
        torch.manual_seed(0)
        self.middle, self.parts = middle, nn.Sequential(*(part() for part in parts))
        self.first, self.last = nn.Conv2d(2, 4, 3, padding=1), nn.LazyLinear(3)
        self.gain = nn.Parameter(torch.arange(1.0, 5))
        self(torch.tensor(images()))  # This sizes the last layer, and gathers statistics.

    def forward(self, x):
        x = self.parts(self.middle(self, self.first(x)))
        return self.last(x.reshape(x.size(0), -1))


def net(*parts):
    return Net(lambda _, x: x, *parts)


def changed_under_another_name(_, x):
    kept = x
    x += x.relu()
    return kept - 3 * x


def changed_through_a_view(_, x):
    x[:, :2].relu_()
    return x


def shuffled(_, x):
    n, channels, height, width = x.shape[0], x.size(1), x.size(2), x.shape[-1]
    a, b = x.view(n, 2, channels // 2, height, width).transpose(1, 2).flatten(1, 2).chunk(2, 1)
    return torch.cat([a.relu(), b, F.max_pool2d(b, 3, 1, 1)], dim=1)


def normalised(_, x):
    mean = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=x.dtype, device=x.device)
    x.to(torch.float32).sub_(mean.view(4, 1, 1))
    return (x / torch.full((1,), 0.5).double().type_as(x).to(x.device)).relu()


MODULES = {
    "usual": lambda: net(
        lambda: nn.BatchNorm2d(4), lambda: nn.ReLU(True), lambda: nn.MaxPool2d(2), nn.Dropout2d
    ),
    "residual": lambda: Net(lambda _, x: F.relu(x + F.avg_pool2d(x.relu(), 3, 1, 1))),
    "shuffled": lambda: Net(shuffled),
    "alias": lambda: Net(changed_under_another_name),
    "view": lambda: Net(changed_through_a_view),
    "in place": lambda: Net(lambda _, x: F.relu(x, inplace=True) + x),
    "grouped": lambda: net(nn.ReLU6, lambda: nn.Conv2d(4, 6, 2, (2, 1), 1, (1, 2), groups=2)),
    "same": lambda: net(nn.ReLU, lambda: nn.Conv2d(4, 2, 2, padding="same", bias=False)),
    "reflected": lambda: net(nn.ReLU, lambda: nn.Conv2d(4, 2, 3, 1, 1, padding_mode="reflect")),
    "padded": lambda: Net(lambda _, x: F.pad(x.relu(), (1, -1, 0, 2), value=0.5)),
    "adaptive": lambda: net(lambda: nn.PReLU(4), lambda: nn.AdaptiveAvgPool2d((3, 4))),
    "adaptive max": lambda: net(lambda: nn.AdaptiveMaxPool2d((1, 2))),
    "global": lambda: Net(lambda _, x: F.avg_pool2d(x.relu(), x.size()[2:]).squeeze()),
    "mean": lambda: Net(lambda _, x: x.relu().mean((2, 3)) + x.amax(dim=[-1, -2])),
    "broadcast": lambda: Net(lambda m, x: (x.relu() - 1) / m.gain.view(1, -1, 1, 1)),
    "normalised": lambda: Net(normalised),
    "repeated": lambda: Net(lambda _, x: x[:, :1].repeat(1, 4, 1, 1).relu() + x.flip(-1)),
    "channels last": lambda: Net(lambda _, x: x.permute(0, 2, 3, 1), lambda: nn.Linear(4, 2)),
    "one axis": lambda: net(
        lambda: nn.Flatten(2), nn.Hardtanh, lambda: nn.Conv1d(4, 2, 3, 2), lambda: nn.MaxPool1d(3)
    ),
}
TORCH_ONLY = ("adaptive", "view", "global", "normalised", "repeated")


def exported(module, **options):
    file = io.BytesIO()
    torch.onnx.export(
        module, (torch.tensor(images()),), file, input_names=["image"], dynamo=False, **options
    )
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (k > 4)) for k, x in enumerate(MODULES)]
)
def test_modules_are_read_to_their_own_scores(name):
    module, X = MODULES[name]().eval(), images()
    assert_same_scores(module, X, module(torch.tensor(X)).detach().numpy())


@slow
@pytest.mark.parametrize("dynamic", [None, {"image": [0]}])
@pytest.mark.parametrize("name", [x for x in MODULES if not x.startswith(TORCH_ONLY)])
def test_their_exports_are_too(name, dynamic):
    with warnings.catch_warnings(action="ignore"):
        model = exported(MODULES[name]().eval(), dynamic_axes=dynamic)
    assert_same_scores(model, images(), outputs(model, images()))


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_tiny_networks_are_read_to_their_own_scores(kind):
    model, X = tiny_network(kind), images((1, 4, 4))
    assert_same_scores(model, X, outputs(model, X))


pairs = lambda low, high: st.tuples(*[st.integers(low, high)] * 2)  # noqa: E731


@slow
@settings(max_examples=40, deadline=None)
@given(
    st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    *(pairs(1, 3), pairs(1, 3), pairs(1, 2), pairs(0, 2), pairs(0, 2)),
    st.sampled_from(["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]),
    st.booleans(),
    st.booleans(),
)
def test_any_window_slides_as_in_onnxruntime(
    kind, sizes, strides, dilations, before, after, auto_pad, ceil, counts_padding
):
    net, options = Builder(), {"kernel_shape": sizes, "strides": strides, "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        pads = np.minimum([before, after], np.array(sizes) - 1)
        options |= {"pads": pads.ravel().tolist(), "dilations": dilations}
        options |= {} if kind == "Conv" else {"ceil_mode": ceil}
    else:
        assume(kind == "Conv" or min(np.subtract(sizes, strides)) >= 0)
    options |= {"count_include_pad": counts_padding} if kind == "AveragePool" else {}
    weights = [net.weights(3, 2, *sizes)] * (kind == "Conv")
    model = net.model(net.Flatten(getattr(net, kind)("image", *weights, **options)), SHAPE, 22)
    assert_same_scores(model, images(), outputs(model, images()))


def test_channels_come_last_as_keras_exports_them():
    net, shape = Builder(), (5, 6, 2)
    x = net.Div(net.Sub("image", [0.4, 0.5]), [0.2, 0.3])
    x = net.Relu(net.conv(net.Transpose(x, perm=[0, 3, 1, 2]), 2, 3, 3, auto_pad="SAME_UPPER"))
    x = net.Transpose(net.Add(x, net.GlobalMaxPool(x)), perm=[0, 2, 3, 1])
    rows = net.Slice(net.Cast(net.Shape(x), to=onnx.TensorProto.INT32), [0], [1], [0])
    sizes = net.Cast(net.Concat(rows, np.int32([90]), axis=0), to=onnx.TensorProto.INT64)
    model = net.model(net.MatMul(net.Reshape(x, sizes), net.weights(3, 90).T), shape)
    assert_same_scores(model, images(shape), outputs(model, images(shape)))


def test_a_graph_may_take_bytes():
    net, X = Builder(), np.random.default_rng(0).integers(0, 256, (20, *SHAPE), np.uint8)
    scaled = net.Div(net.Cast("image", to=1), np.float32(255))
    model = net.classifier(net.Relu(net.conv(scaled, 2, 2, 3)), SHAPE)
    labels = outputs(model, X).argmax(axis=1)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    explainer = suffice.Explainer(model, X)
    assert explainer.form == "network"
    assert (explainer.predict(X) == labels).all()


def test_a_graph_that_leaves_its_sizes_open_takes_the_images():
    net = Builder()
    x = net.GlobalAveragePool(net.Relu(net.conv("image", 2, 3, 2)))
    x = net.Gemm(net.Flatten(x), net.weights(3, 3))
    own = outputs(net.model(x, SHAPE), images())
    assert_same_scores(net.model(x, (2, "height", "width")), images(), own)


def test_grey_images_need_no_axis_for_their_channel():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    X = images((4, 5))
    assert_same_scores(module, X, module(torch.tensor(X[:, None])).detach().numpy())


@slow
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: net(nn.GELU), "'gelu'"),
        (lambda: net(lambda: nn.InstanceNorm2d(4)), "InstanceNorm2d"),
        (lambda: net(lambda: nn.BatchNorm2d(4, track_running_stats=False)), "of each batch"),
        (lambda: Net(lambda _, x: x - x.mean(0, keepdim=True)), "mixes rows"),
        (lambda: Net(lambda _, x: x + x[:1]), "mixes rows"),
        (lambda: Net(lambda _, x: x.flip(0)), "mixes rows"),
        (lambda: Net(lambda _, x: x.to(torch.half).float()), "changes the dtype"),
        (lambda: Net(lambda _, x: F.avg_pool2d(x, 2, divisor_override=3)), "divisor"),
        (lambda: Net(lambda _, x: F.max_pool2d(x, 2, return_indices=True)[0]), "with_indices"),
    ],
)
def test_other_steps_make_a_black_box_that_names_them(build, cause):
    module, X = build().eval(), images()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with contextlib.suppress(suffice.InputError):  # Some then depend on their batch.
            assert suffice.Explainer(module, X).form == "black box"
    assert cause in str(caught[0].message)


def test_an_unknown_operator_is_named():
    net = Builder()
    model = net.classifier(net.HardSwish(net.conv("image", 2, 2, 3)), SHAPE)
    with pytest.warns(suffice.SufficeWarning, match="operator HardSwish"):
        assert suffice.Explainer(model, images()).form == "black box"


def test_a_slight_misreading_is_noticed(monkeypatch):
    module, pool = net(nn.ReLU, lambda: nn.AvgPool2d(3, 1, 1)), operations.average_pool
    monkeypatch.setattr(operations, "average_pool", lambda *given: pool(*given[:3], False))
    with pytest.warns(suffice.SufficeWarning, match="differs from its own scores"):
        suffice.Explainer(module, images())


def test_a_wrong_shape_and_a_huge_network_are_refused():
    with pytest.raises(suffice.InputError, match="channels"):
        suffice.Explainer(net(), images((3, 5, 6)))
    huge = nn.Sequential(nn.Conv2d(8, 64, 5), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with pytest.raises(suffice.InputError, match="5,000,000 connections"):
        suffice.Explainer(huge, images((8, 24, 24), 2))


class Residual(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        torch.manual_seed(1)
        self.first, self.inner, self.last = nn.Linear(4, 5), nn.Linear(5, 5), nn.Linear(5, outputs)

    def forward(self, rows):
        x = self.first(rows)
        x = x + self.inner(x.relu())
        return self.last(x + x.relu())


def after_a_relu(outputs):
    """Its first ReLU has no bypass, and the later ones have."""
    return nn.Sequential(Residual(outputs).first, nn.ReLU(), nn.Linear(5, 4), Residual(outputs))


def pooling(outputs):
    torch.manual_seed(1)
    steps = nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 4, 1), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()
    return nn.Sequential(*steps, nn.Linear(8, outputs))


@pytest.mark.parametrize("build", [Residual, after_a_relu, pooling])
def test_reason_codes_are_the_shapley_values_of_the_modules_own_score(build):
    module, X = build(1), np.array(list(itertools.product([-1, 0, 1], repeat=4)), np.float32)
    own, row = module(torch.tensor(X)).detach().numpy().ravel(), X[5]
    bands = suffice.Bands(module, [float(np.median(own)) + 1e-4])
    explainer = suffice.Explainer(bands, X)
    assert explainer.form == "network"
    assert (explainer.predict(X) == (own > bands.cuts[0])).all()
    shapley = np.zeros(4)
    for order in map(list, itertools.permutations(range(4))):
        means = [own[(row == X)[:, order[:k]].all(axis=1)].mean() for k in range(5)]
        shapley[order] += np.diff(means) / 24
    reason = explainer.sufficient(row, size=2)
    expected = [shapley[int(name[1:])] for name in reason.features]
    assert expected
    np.testing.assert_allclose([reason.contributions[x] for x in reason.features], expected, 1e-3)
