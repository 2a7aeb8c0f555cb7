import copy
import io
import threading
import warnings

import numpy as np
import pandas as pd
import pytest

import suffice
from suffice.readers.interface import UnreadableError
from suffice.readers.registry import interface_of
from suffice.readers.selfcheck import SelfCheck
from tests.engines.networks.brute import assert_read_exactly, labelled_rows
from tests.readers.graphs import assert_bands_read_exactly

torch = pytest.importorskip("torch")
nn = torch.nn


class Scorer(nn.Module):
    """A module as users write them, with `middle` between its layers and `end` after them."""

    def __init__(self, outputs, middle=torch.relu, end=lambda scores: scores):
        super().__init__()
        self.hidden, self.output = nn.Linear(4, 8), nn.Linear(8, outputs)
        self.middle, self.end = middle, end

    def forward(self, rows):
        return self.end(self.output(self.middle(self.hidden(rows.view(rows.size(0), -1)))))


def trained(build):
    """Its scores are centred, so that it predicts several classes; it is left in training mode."""
    torch.manual_seed(0)
    module, X = build(), labelled_rows(2, np.float32)[0]
    last = [part for part in module.modules() if isinstance(part, nn.Linear)][-1]
    rows, seen = torch.tensor(X, dtype=last.weight.dtype), []
    module(rows)
    with last.register_forward_hook(lambda *call: seen.append(call[-1])):
        module.eval()(rows)
    last.bias.data -= seen[0].mean(dim=0).detach()
    return module.train(), rows.numpy()


def labels_of(module, cut):
    def predict(rows):
        scores = module.eval()(torch.tensor(rows)).detach().numpy().reshape(len(rows), -1)
        return scores.argmax(axis=1) if cut is None else (scores[:, 0] > cut).astype(int)

    return predict


class Normalising(Scorer):
    def __init__(self):
        super().__init__(3, end=lambda scores: 1 - scores * 2)
        self.register_buffer("mean", torch.tensor([[0.5, -1, 0, 2]]))
        self.register_buffer("variance", torch.tensor([0.1, 4, 1, 9]))
        self.shift, self.gain = nn.Parameter(torch.arange(4.0)), torch.tensor(-1.5)

    def forward(self, rows):
        rows = (rows - self.mean) / (self.variance + 1e-5).sqrt()
        return super().forward(-(self.gain * rows).add(self.shift))


def slopes():
    part = nn.PReLU(8)
    part.weight.data = torch.linspace(-1, 2, 8)
    return part


def deep():
    return nn.Sequential(
        nn.Flatten(),
        nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout()),
        nn.Linear(8, 5),
        nn.Linear(5, 3),
        nn.LogSoftmax(dim=1),
    )


@pytest.mark.parametrize(
    ("build", "cut", "form"),
    [
        (lambda: nn.Linear(4, 3), None, "linear"),
        (lambda: nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 1)), 0.0, "network"),
        (lambda: nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()).double(), 0.5, "linear"),
        (deep, None, "network"),
        (lambda: nn.Sequential(nn.Linear(4, 12), nn.ReLU()), None, "network"),
        (lambda: Scorer(1, end=lambda scores: scores.sigmoid().squeeze(1)), 0.5, "network"),
        (lambda: Scorer(3, nn.functional.relu, lambda s: torch.softmax(s, -1)), None, "network"),
        (lambda: Scorer(1, end=lambda s: s.sigmoid().double()), 0.5, "network"),
        (lambda: Scorer(1, end=lambda s: s.sigmoid().clamp(1e-7, 1 - 1e-7)), 0.5, "network"),
        (lambda: Scorer(1, end=lambda s: torch.clip(s, max=9)), 0.0, "network"),
        (lambda: Scorer(2, nn.LeakyReLU(0.2)).double(), None, "network"),
        (lambda: Scorer(1, nn.functional.leaky_relu), 0.0, "network"),
        (lambda: Scorer(3, slopes()), None, "network"),
        (lambda: Scorer(2, lambda x: x.clamp(-0.2, 0.5)), None, "network"),
        (lambda: Scorer(2, lambda x: x.float() + x.relu()), None, "network"),
        (lambda: Scorer(1, end=lambda s: (s + 2 * s).mean(1) / 3), 0.0, "network"),
        (Normalising, None, "network"),
        (lambda: Normalising().double(), None, "network"),
    ],
)
def test_chains_of_linear_and_relu_are_read_exactly(build, cut, form):
    module, X = trained(build)
    assert_read_exactly(module, X, labels_of(module, cut), form)


def test_a_module_is_explained_in_evaluation_mode_and_left_as_it_was():
    module, X = trained(deep)
    table, before = pd.DataFrame(X, columns=list("abcd")), module[1][1].running_mean.clone()
    reason = suffice.Explainer(module, table).sufficient(table.iloc[0])
    witnesses = reason.witnesses.to_numpy()
    assert all(part.training for part in module.modules())
    assert torch.equal(module[1][1].running_mean, before)
    assert reason.prediction == labels_of(module, None)(X)[0]
    assert reason.prediction not in labels_of(module, None)(witnesses)


def hooked():
    module = Scorer(2)
    module.hidden.register_forward_hook(lambda _, __, output: output.abs())
    return module


def patched():
    module = Scorer(2, nn.ReLU())
    module.middle.forward = torch.abs
    return module


def relu(values):
    return values.abs()


torch.fx.wrap("relu")


class Autocast(Scorer):
    def forward(self, rows):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return super().forward(rows).float()


class Weights(nn.Parameter):
    pass


def subclassed():
    module = Scorer(2)
    module.hidden.weight = Weights(module.hidden.weight.data)
    return module


@pytest.mark.parametrize(
    ("build", "cut", "cause"),
    [
        (lambda: Scorer(1, torch.tanh, torch.sigmoid), 0.5, "'tanh'"),
        (lambda: Scorer(2, nn.ELU()), None, "'elu'"),
        (lambda: Scorer(2, lambda x: x * x), None, "two values that vary"),
        (lambda: Scorer(2, lambda x: 1 / x), None, "value that varies"),
        (lambda: Scorer(2, lambda x: x / x.size(1)), None, "size of a tensor"),
        (lambda: Scorer(2, lambda x: x.div(0.1, rounding_mode="floor")), None, "has options"),
        (lambda: Scorer(2, lambda x: x.relu() if x.sum() < 1e9 else x), None, "cannot be traced"),
        (lambda: Scorer(2, end=torch.sigmoid), None, "sigmoid to several"),
        (lambda: Scorer(1, end=lambda s: (s.clamp(-9, 9), s)[1]), 0.0, "clamp before"),
        (hooked, None, "hooks"),
        (patched, None, "'abs'"),
        (lambda: Scorer(2, lambda x: relu(x)), None, "'relu' is neither"),
        (subclassed, None, "plain dense"),
        (lambda: Autocast(2), None, "autocast"),
        (lambda: Scorer(2, end=lambda s: s.softmax(1, torch.float16)), None, "dtype"),
        (lambda: Scorer(2, lambda x: nn.functional.alpha_dropout(x, 0.0, True)), None, "at random"),
        (lambda: Scorer(1, end=torch.tanh), 0.0, "'tanh'"),
    ],
)
def test_other_modules_are_black_boxes_that_name_the_cause(build, cut, cause):
    module, X = trained(build)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        explainer = suffice.Explainer(module, X)
    assert explainer.form == "black box"
    assert (explainer.predict(X) == labels_of(module, cut)(X)).all()


def test_a_hook_on_every_module_is_refused():
    module, X = trained(deep)
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.warns(suffice.SufficeWarning, match="hooks on every module"),
    ):
        assert suffice.Explainer(module, X).form == "black box"


def test_only_the_precision_of_its_own_device_counts():
    module, X = trained(deep)
    gpu, cpu = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = gpu.fp32_precision, cpu.fp32_precision
    try:
        gpu.fp32_precision = "tf32"
        assert suffice.Explainer(module, X).form == "network"
        cpu.fp32_precision = "bf16"
        with pytest.warns(suffice.SufficeWarning, match="reduced precision"):
            assert suffice.Explainer(module, X).form == "black box"
    finally:
        gpu.fp32_precision, cpu.fp32_precision = before


@pytest.mark.parametrize("coarse", [torch.bfloat16, torch.float16])
def test_the_self_check_notices_a_coarser_forward(coarse):
    module, X = trained(lambda: Scorer(2))
    context = suffice.Explainer(module, X)._context
    rounded = copy.deepcopy(module).to(coarse)
    with pytest.warns(suffice.SufficeWarning, match="computes in"):
        other = suffice.Explainer(rounded, X)._context
    alike = context.data[context.predictions == other.predictions]
    with pytest.raises(UnreadableError, match="differs"):
        SelfCheck(context.form, other.black_box, alike, 1).run()


def test_a_compiled_sigmoid_is_read_as_the_module_is():
    module, X = trained(lambda: Scorer(1, end=torch.sigmoid))
    predict = labels_of(copy.deepcopy(module), 0.5)
    assert_read_exactly(torch.compile(module, backend="aot_eager"), X, predict, "network")


@pytest.mark.parametrize(
    ("end", "level", "form"),
    [
        (torch.relu, 0.05, "network"),
        (lambda s: s.clamp(0, 1), 0.05, "network"),
        (lambda s: s.sigmoid().clamp(max=0.49), 0.48, "network"),
        (lambda s: s.sigmoid().detach(), 0.5, "black box"),
        (lambda s: 1 - s.sigmoid(), 0.5, "black box"),
        (lambda s: 1 / (1 + torch.exp(-s)), 0.5, "black box"),
        (lambda s: (s.sigmoid() + (2 * s).sigmoid()) / 2, 0.5, "black box"),
        (lambda s: (s.tanh() + 1) / 2, 0.5, "black box"),
        (lambda s: torch.cat([-s, s], 1).softmax(1)[:, 1], 0.5, "black box"),
        (nn.functional.logsigmoid, -0.7, "black box"),
        (torch.exp, 1.0, "network"),
    ],
)
def test_an_uncertain_output_is_a_regressors_and_can_be_cut(end, level, form):
    module, X = trained(lambda: Scorer(1, end=end))
    assert interface_of(module).regressor
    with warnings.catch_warnings(action="ignore"):
        explainer = suffice.Explainer(suffice.Bands(module, [level]), X)
    expected = labels_of(module, level)(X)
    assert (explainer.form, set(expected)) == (form, {0, 1})
    assert (explainer.predict(X) == expected).all()


def test_an_uncertain_output_that_shows_only_on_the_data_is_refused_with_advice():
    class Slicing(Scorer):
        def forward(self, rows):
            return super().forward(rows[:, 1:]).exp() if len(rows) else rows

    module, X = Slicing(1), np.random.default_rng(0).normal(size=(9, 5))
    with pytest.raises(suffice.InputError, match=r"suffice.Bands\(model, \[0.5\]\).*within"):
        suffice.Explainer(module, X)
    assert suffice.Bands(module, [0]).predict(X).all()


@pytest.mark.parametrize(
    ("outputs", "end", "score"),
    [
        (1, torch.sigmoid, torch.clone),
        (1, lambda s: 100 * s + 7, torch.clone),
        (1, torch.exp, torch.clone),
        (1, lambda s: (9 * s + 3).clamp(2, 4), torch.clone),
        (2, torch.clone, lambda s: s.softmax(1)[:, 1]),
        (2, lambda s: s.softmax(1), lambda p: p[:, 1]),
        (2, lambda s: s.log_softmax(1), lambda p: p[:, 1].exp()),
    ],
)
def test_bands_are_read_exactly(outputs, end, score):
    module, X = trained(lambda: Scorer(outputs, end=end).double())
    expected = score(module(torch.tensor(X))).detach().numpy().ravel()
    assert_bands_read_exactly(module, X, expected, "network")


def test_a_reason_for_a_band_is_verified():
    module, X = trained(lambda: Scorer(1, nn.LeakyReLU(), torch.sigmoid))
    bands = suffice.Bands(module, [0.52])
    assert suffice.verify(suffice.Explainer(bands, X).sufficient(X[0]), bands, X).ok


def test_the_first_class_can_be_cut():
    module, X = trained(lambda: Scorer(2).double())
    first = module(torch.tensor(X)).softmax(1)[:, 0].detach().numpy()
    cut = first.mean()
    explainer = suffice.Explainer(suffice.Bands(module, [cut], of=0), X)
    assert explainer.form == "network"
    np.testing.assert_array_equal(explainer._context.form.sure_classes(X), first > cut)


@pytest.mark.parametrize(("outputs", "end"), [(1, lambda s: s > 0), (2, torch.relu)])
def test_outputs_that_are_no_probabilities_cannot_be_cut(outputs, end):
    with pytest.raises(suffice.InputError, match="no probability to cut"):
        suffice.Bands(Scorer(outputs, end=end), [0.5])


def test_missing_values_are_refused_rather_than_given_a_class():
    module, X = trained(deep)
    X[3, 1] = np.nan
    with pytest.raises(suffice.InputError, match="Fill in missing values"):
        suffice.Explainer(module, X)


@pytest.mark.parametrize(
    ("build", "cut"),
    [
        (deep, None),
        (lambda: Scorer(1, nn.LeakyReLU(), torch.sigmoid), 0.5),
        (lambda: Scorer(3, slopes()), None),
    ],
)
def test_exports_to_onnx_are_read_exactly(build, cut):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    (module, X), file = trained(build), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (torch.tensor(X),),
            file,
            input_names=["X"],
            dynamic_axes={"X": [0]},
            dynamo=False,
        )
    session = runtime.InferenceSession(file.getvalue())

    def predict(rows):
        scores = session.run(None, {"X": rows})[0]
        return scores.argmax(axis=1) if cut is None else (scores[:, 0] > cut).astype(int)

    assert_read_exactly(onnx.load_from_string(file.getvalue()), X, predict, "network")


class Merging(Scorer):
    """Its `eval()` changes weights for good, it holds what cannot be copied, and uses a lambda."""

    def __init__(self):
        super().__init__(2)
        self.lock, self.drop = threading.Lock(), nn.Dropout()
        self.middle = lambda hidden: self.drop(hidden.relu())
        self.penalty = self.hidden.weight.sum()

    def eval(self):
        self.output.weight.data.neg_()
        return super().eval()


def test_a_modules_own_eval_is_called_on_a_copy():
    torch.manual_seed(0)
    module, X = Merging(), labelled_rows(2, np.float32)[0]
    before = module.output.weight.clone()
    explainer = suffice.Explainer(module, X)
    labels = explainer.predict(X)
    assert module.training
    assert torch.equal(module.output.weight, before)
    assert explainer.form == "network"
    assert (labels == labels_of(module, None)(X)).all()


def test_a_module_that_keeps_its_dropout_on_is_refused():
    module, X = trained(lambda: Scorer(2, lambda x: nn.functional.dropout(x, 0.5, True)))
    with pytest.warns(suffice.SufficeWarning), pytest.raises(suffice.InputError, match="random"):
        suffice.Explainer(module, X)
