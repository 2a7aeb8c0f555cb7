import io
import warnings

import numpy as np
import pandas as pd
import pytest

import suffice
from tests.networks.brute import assert_read_exactly, labelled_rows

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


@pytest.mark.parametrize(
    ("build", "cut", "cause"),
    [
        (lambda: Scorer(1, torch.tanh, torch.sigmoid), 0.5, "'tanh'"),
        (lambda: Scorer(2, nn.LeakyReLU()), None, "'leakyrelu'"),
        (lambda: Scorer(2, lambda x: x + x.relu()), None, "plain chain"),
        (lambda: Scorer(2, lambda x: x.relu() if x.sum() < 1e9 else x), None, "cannot be traced"),
        (lambda: Scorer(2, end=torch.sigmoid), None, "sigmoid to several"),
        (hooked, None, "hooks"),
    ],
)
def test_other_modules_are_black_boxes_that_name_the_cause(build, cut, cause):
    module, X = trained(build)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        explainer = suffice.Explainer(module, X)
    assert explainer.form == "black box"
    assert (explainer.predict(X) == labels_of(module, cut)(X)).all()


def test_missing_values_are_refused_rather_than_given_a_class():
    module, X = trained(deep)
    X[3, 1] = np.nan
    with pytest.raises(suffice.InputError, match="Fill in missing values"):
        suffice.Explainer(module, X)


@pytest.mark.parametrize(
    ("build", "cut"), [(deep, None), (lambda: Scorer(1, end=torch.sigmoid), 0.5)]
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
