"""Images as users hold them, long reasons, and the recipe for text."""

import base64
import io
import itertools
import json
import pickle
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import Explainer, InputError, UnsupportedError, plot
from suffice.cli.main import main
from suffice.schema.images import MAX_IMAGES, Images
from suffice.schema.valueset import ValueSet
from tests.convolutions import outputs, tiny_network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
BITS = RNG.integers(0, 2, (200, 3, 3), dtype=np.uint8)
COLOUR = RNG.random((60, 3, 4, 4), dtype=np.float32)
GREY = RNG.random((80, 5, 6))
MODELS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier((5,), solver="lbfgs", max_iter=30, random_state=0),
    "tree": DecisionTreeClassifier(max_depth=4, random_state=0),
    "forest": RandomForestClassifier(3, max_depth=3, random_state=0),
}


def flat(images):
    return images.reshape(len(images), -1)


def top_is_brighter(images):
    return (flat(images[:, 0]).sum(axis=1) > flat(images[:, -1]).sum(axis=1)).astype(int)


@cache
def grey_model():
    return LogisticRegression(C=10).fit(flat(GREY), top_is_brighter(GREY))


def mask_of(reason):
    """From the names of its features alone."""
    mask = np.zeros(reason.setting.images.sides, bool)
    for name in reason.features:
        top, bottom, left, right = re.fullmatch(r"r(\d+)-?(\d+)?c(\d+)-?(\d+)?", name).groups()
        mask[int(top) : int(bottom or top) + 1, int(left) : int(right or left) + 1] = True
    return mask


@pytest.mark.parametrize("kind", [*MODELS, "function"])
def test_reasons_over_patches_agree_with_trying_every_image(kind):
    model = top_is_brighter
    if kind in MODELS:
        model = MODELS[kind].fit(flat(BITS), top_is_brighter(BITS))
    predict = model if kind == "function" else lambda images: model.predict(flat(images))
    every = np.array(list(itertools.product([0, 1], repeat=9)), np.uint8).reshape(-1, 3, 3)
    explainer, labels = Explainer(model, BITS[:12], patch=2), predict(every)
    assert explainer.features == ("r0-1c0-1", "r0-1c2", "r2c0-1", "r2c2")
    owner = np.array([[0, 0, 1], [0, 0, 1], [2, 2, 3]])
    for image in BITS[:3]:

        def settles(kept, image=image):
            agree = flat((every == image) | ~np.isin(owner, kept)).all(axis=1)
            return len(set(labels[agree])) == 1

        reason = explainer.sufficient(image)
        kept = [explainer.features.index(name) for name in reason.features]
        assert settles(kept)
        assert not any(settles([other for other in kept if other != one]) for one in kept)
        assert (predict(reason.witnesses) != reason.prediction).all()
        change = explainer.contrastive(image)
        assert predict(change.counterfactual)[0] != change.prediction
        assert not (change.counterfactual[0] != image)[~mask_of(change)].any()
    assert suffice.verify(reason, model, BITS[:12]).ok


@pytest.mark.parametrize(
    ("shape", "columns", "name"),
    [
        ((3, 3), (2, 5), "r0c2"),
        ((2, 3, 3), (2, 5, 11, 14), "r0c2.0"),
        ((3, 3, 2), (4, 5, 10, 11), "r0c2.0"),
        ((1, 3, 3), (2, 5), "r0c2"),
        ((3, 3, 4), (8, 9, 10, 11, 20, 21, 22, 23), "r0c2.0"),
    ],
)
def test_a_patch_spans_all_channels(shape, columns, name):
    images = Images(shape, 2, 0, 1, 1)
    assert images.patches["r0-1c2"] == columns
    assert images.columns[columns[0]] == name


def test_a_pixel_that_is_always_black_still_varies():
    images = np.zeros((20, 2, 2), np.uint8)
    images[::2, 1, 1] = 3
    reason = Explainer(lambda x: x[:, 0, 0] > 2, images).sufficient(images[0])
    assert reason.features == ("r0c0",)
    assert "each free pixel a whole number from 0 to 3" in str(reason)


def test_epsilon_means_what_it_does_for_a_table_with_a_stated_domain():
    table = Explainer(grey_model(), flat(GREY), domain={f"x{j}": (0, 1) for j in range(30)})
    expected = table.sufficient(GREY[0].ravel(), epsilon=0.3).features
    reason = Explainer(grey_model(), GREY, domain=(0, 1)).sufficient(GREY[0], epsilon=0.3)
    assert expected
    assert tuple(f"x{j}" for j in np.flatnonzero(mask_of(reason))) == expected
    assert "within 0.3 of its value in this image, and from 0 to 1." in str(reason)


@cache
def mixed_domain():
    data = pd.DataFrame({"a": [0.1, 9.7], "b": np.float32([-3.3, 0.7]), "c": np.int8([-9, 100])})
    return Explainer(lambda table: table.a > 1, data)._context.domain


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6))
def test_columns_are_confined_together_as_each_would_be_alone(shares):
    domain = mixed_domain()
    lows, highs = np.array([values.spans[0] for values in domain.box]).T
    columns, radii = domain.schema.columns, shares[3:] * (highs - lows)
    row = np.array(
        [c.floor(x) for c, x in zip(columns, lows + shares[:3] * (highs - lows), strict=True)]
    )
    assert domain.around(row, radii).box == tuple(
        column.tightened(values & ValueSet.between(x - radius, x + radius))
        for column, values, x, radius in zip(columns, domain.box, row, radii, strict=True)
    )


def test_a_reason_for_a_convolutional_network_is_saved_loaded_and_verified():
    network = tiny_network("plain", shape=(3, 4, 4))
    reason = Explainer(network, COLOUR, patch=2).sufficient(COLOUR[0], epsilon=0.2)
    assert reason.witnesses.shape == (len(reason.features), 3, 4, 4) != (0, 3, 4, 4)
    assert (outputs(network, reason.witnesses).argmax(axis=1) != reason.prediction).all()
    saved = json.loads(json.dumps(reason.to_dict()))
    for copy in (suffice.Reason.from_dict(saved), pickle.loads(pickle.dumps(reason))):
        assert (str(copy), copy._repr_html_()) == (str(reason), reason._repr_html_())
        np.testing.assert_array_equal(copy.witnesses, reason.witnesses, strict=True)
    assert suffice.verify(saved, network, COLOUR).ok
    shorter = {"features": saved["features"][1:], "ranked": None, "witnesses": None}
    assert suffice.verify(saved | shorter, network, COLOUR).refuted
    with pytest.raises(InputError, match="does not hold images"):
        suffice.Reason.from_dict(saved | {"witnesses": saved["witnesses"] | {"count": 5}})
    saved["setting"]["images"]["shape"] = [10**6, 10**6]
    with pytest.raises(InputError, match="a value for each column"):
        suffice.Reason.from_dict(saved)


@pytest.mark.slow
def test_tensors_reach_a_module_and_a_function_in_their_own_shape():
    torch = pytest.importorskip("torch")
    nn, images = torch.nn, torch.tensor(COLOUR)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(18, 3))
    network[-1].bias.data -= network(images).mean(0).detach()
    explainer = Explainer(network, images, patch=2)
    assert explainer.form == "network"
    assert suffice.verify(explainer.sufficient(images[0], epsilon=0.2), network, images).ok
    function = Explainer(lambda x: network(x).argmax(1), images, patch=2)
    assert function.predict(images).tolist() == network(images).argmax(1).tolist()
    assert function.sufficient(images[0], delta=0.9).estimate.value >= 0.9


@pytest.mark.slow
def test_a_module_gets_bytes_if_it_takes_them():
    torch = pytest.importorskip("torch")

    class Scaling(torch.nn.Linear):
        def forward(self, x):
            return super().forward((x / 255 if x.dtype == torch.uint8 else x).flatten(1))

    module, images = Scaling(48, 2), (COLOUR * 255).astype(np.uint8)
    module.weight.data[0], module.weight.data[1], module.bias.data = 0, 1, torch.tensor([24.0, 0])
    with pytest.warns(suffice.SufficeWarning, match="export to ONNX"):
        labels = Explainer(module, images).predict(images).tolist()
    assert labels == module(torch.tensor(images)).argmax(1).tolist() != [1] * len(images)
    plain = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    assert Explainer(plain, images).form == "linear"


def test_the_pictures_mark_the_reasons_pixels():
    figure = pytest.importorskip("matplotlib.figure")
    images = np.moveaxis(RNG.random((40, 3, 5, 6)), 1, -1)
    explainer = Explainer(lambda x: x[:, 0, 5, 1] + x[:, 4, 0, 2] > 0.3, images, patch=2)
    reason = explainer.sufficient(np.full((5, 6, 3), 0.1), size=2)
    assert reason.features == ("r0-1c4-5", "r4c0-1")
    marks = [line.split("|")[2][::2] for line in str(reason).splitlines() if "|" in line]
    assert marks == ["    ##", "    ##", "      ", "      ", "##    "]
    png = base64.b64decode(re.search('base64,([^"]*)', reason._repr_html_())[1])
    shown = pytest.importorskip("matplotlib.image").imread(io.BytesIO(png))
    np.testing.assert_array_equal(shown[..., 0] > shown[..., 2], mask_of(reason))
    ax = plot.image(reason, ax=figure.Figure().subplots())
    np.testing.assert_array_equal(~ax.images[1].get_array().mask, mask_of(reason))
    assert sorted(text.get_position() for text in ax.texts) == [(0.5, 4), (4.5, 0.5)]


def test_a_reason_that_is_most_of_the_image_says_what_to_try():
    explainer = Explainer(lambda x: flat(x).all(axis=1), BITS)
    assert "with an epsilon such as" in str(explainer.sufficient(np.ones((3, 3), np.uint8)))
    assert "epsilon" not in str(explainer.sufficient(np.zeros((3, 3), np.uint8)))


def test_other_questions_work_or_refuse(tmp_path):
    model, image = grey_model(), GREY[0]
    explainer = Explainer(model, GREY, patch=3)
    found = explainer.score_range(image, unknown=["r0-2c0-2"])
    best = image.copy()
    best[:3, :3] = np.where(model.coef_.reshape(5, 6)[:3, :3] > 0, GREY.max(), GREY.min())
    assert found.high == pytest.approx(model.predict_proba(flat(best[None]))[0, 1])
    assert found.examples.shape == (2, 5, 6)
    assert "with the 9 marked pixels (of 30) unknown" in str(found)
    assert "r0c0" not in str(found)
    assert "r0c0 off by" in str(explainer.score_range(image, tolerance={"r0c0": 0.1}))
    assert explainer.notices(GREY[:2]).reason_1[0] == explainer.sufficient(image, size=4).ranked[0]
    assert explainer.batch(GREY[:2], epsilon=0.3)[0] == explainer.sufficient(image, epsilon=0.3)
    for ask in (
        explainer.sufficient,
        lambda: explainer.recourse(image),
        lambda: explainer.compare(GREY[:2]),
        lambda: explainer.ignores(["r0-2c0-2"]),
        lambda: explainer.report(tmp_path / "report.html"),
    ):
        with pytest.raises(UnsupportedError, match="is for tables"):
            ask()


def test_of_many_images_a_sample_is_kept_but_the_range_is_that_of_all():
    images = np.zeros((2 * MAX_IMAGES, 1, 2))
    images[1::2], images[7] = 1, 5
    explainer = Explainer(lambda x: x[:, 0, 0] > 0, images)
    reason = explainer.sufficient(images[0], delta=0.9)
    assert reason.baseline.value == pytest.approx(0.5, abs=0.05)
    assert reason.setting.images.high == 5
    assert "from 2,000 of the 4,000 images" in str(reason)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: Explainer(top_is_brighter, GREY, patch=6), "only 5 by 6 pixels"),
        (lambda: Explainer(top_is_brighter, GREY, patch=0), "patch"),
        (lambda: Explainer(grey_model(), flat(GREY), patch=2), "is for images"),
        (lambda: Explainer(grey_model(), GREY[:, :4]), "takes 30 values"),
        (
            lambda: Explainer(tiny_network("plain", shape=(3, 4, 4)), COLOUR.transpose(0, 2, 3, 1)),
            "moveaxis",
        ),
        (lambda: Explainer(lambda x: x[:, 5], GREY), r"ndarray of the shape \(\d+, 5, 6\)"),
        (lambda: Explainer(top_is_brighter, GREY[:0]), "at least one"),
        (lambda: Explainer(top_is_brighter, GREY * np.nan), "missing or infinite"),
        (lambda: Explainer(top_is_brighter, GREY.astype(str)), "holds numbers"),
        (lambda: Explainer(top_is_brighter, [GREY[0], GREY[1, :2]]), "one shape"),
        (lambda: Explainer(top_is_brighter, GREY, domain=(0, 0.5)), "holds all their values"),
        (lambda: Explainer(top_is_brighter, GREY, groups={"a": ["r0c0"]}), "is for tables"),
        (lambda: Explainer(top_is_brighter, GREY).sufficient(GREY[0].T), r"shape \(6, 5\)"),
        (lambda: Explainer(top_is_brighter, GREY).sufficient(GREY[:2]), "Expected one row"),
        (lambda: Explainer(top_is_brighter, BITS).sufficient(BITS[0] / 2), "are uint8"),
    ],
)
def test_bad_input_is_refused_at_once(ask, message):
    with pytest.raises(InputError, match=message):
        ask()


@pytest.mark.slow
def test_the_command_takes_a_file_of_images(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("skops.io").dump(grey_model(), "model.skops")
    np.save("images.npy", GREY)
    np.save("two.npy", GREY[:2])
    np.save("objects.npy", GREY.astype(object))
    Path("settings.toml").write_text("patch = 3")
    ask = "sufficient model.skops {} --epsilon 0.3 --domain 0:1 --settings settings.toml {}".format
    assert main(ask("images.npy", "--rows two.npy -o all.jsonl").split()) == 0
    assert main(ask("images.npy", "--row 1 --patch 2 -o one.json").split()) == 0
    for patch, saved in (
        (3, Path("all.jsonl").read_text().splitlines()[1]),
        (2, Path("one.json").read_text()),
    ):
        explainer = Explainer(grey_model(), GREY, patch=patch, domain=(0, 1))
        assert json.loads(saved)["features"] == [
            *explainer.sufficient(GREY[1], epsilon=0.3).features
        ]
    assert main(["verify", "all.jsonl", "model.skops", "images.npy"]) == 0
    assert main(ask("objects.npy", "--row 0").split()) != 0
    assert "holds no images" in capsys.readouterr().err
    np.savez("images.npz", GREY)
    assert main(ask("images.npz", "--row 0").split()) != 0
    assert "with np.save" in capsys.readouterr().err


@pytest.mark.parametrize(("width", "rest"), [(30, "18 more conditions"), (70, "58 more values")])
def test_a_long_reason_prints_its_strongest_and_counts_the_rest(width, rest, monkeypatch):
    data = np.random.default_rng(0).random((50, width))
    model = LogisticRegression().fit(data, np.arange(50) % 2)
    model.coef_[:], model.intercept_[:] = 1, 0.5 - width
    reason = Explainer(model, data).sufficient(np.ones(width))
    if width > 64:
        monkeypatch.delattr("suffice.questions.reasons.evidence.widen")
    text = str(reason)
    assert len(reason.features) == width
    assert rest in text
    assert set(re.findall(r"x\d+", text)) == set(reason.ranked[:12])


def test_long_reasons_print_what_counts_most_and_what_tells_them_apart():
    data = np.random.default_rng(0).random((200, 32))
    model = LogisticRegression().fit(data, np.arange(200) % 2)
    model.coef_[:] = np.where(np.arange(32) < 28, 1, 5)
    model.intercept_[:] = 2.5 - model.coef_.sum()
    explainer, row = Explainer(model, data), data.max(axis=0)
    assert set(explainer.sufficient(row).ranked[:4]) == {"x28", "x29", "x30", "x31"}
    lines = [x for x in str(explainer.reasons(row, limit=4)).splitlines() if "more features" in x]
    assert len(set(lines)) == 4


@pytest.mark.slow
def test_the_score_range_of_a_float32_module_is_not_refuted_by_its_last_bits():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 3))
    found = Explainer(network, COLOUR).score_range(COLOUR[0], unknown=["r0c0"], time_limit=1)
    saved = found.to_dict()
    saved["score"] *= 1 + 2.0**-23  # As in a batch of another size.
    with warnings.catch_warnings(action="error"):
        verdict = suffice.verify(saved, network, COLOUR)
    assert verdict.ok


def words_of(predict, sentence):
    """The manual's own recipe."""
    page = (Path(__file__).parents[2] / "docs" / "images.md").read_text("utf-8")
    namespace = {"np": np, "pd": pd, "suffice": suffice}
    exec(re.search(r"def words_of.*?(?=```)", page, re.DOTALL)[0], namespace)
    return namespace["words_of"](predict, sentence)


def test_the_recipe_for_text_takes_any_function():
    def predict(texts):
        return ["good" in text and "not" not in text for text in texts]

    explainer, row = words_of(predict, "it is not good at all")
    assert explainer.sufficient(row).features == ("2:not",)
    explainer, row = words_of(predict, "so " * 25 + "good")
    assert explainer.sufficient(row, delta=0.95).features == ("25:good",)


@pytest.mark.slow
def test_the_recipe_for_text_explains_a_transformer():
    transformers = pytest.importorskip("transformers")
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classifier = transformers.pipeline("text-classification", name, device="cpu", batch_size=32)

    def predict(texts):
        return [each["label"] for each in classifier(texts)]

    explainer, row = words_of(predict, "the plot was dreadful today")
    reason = explainer.sufficient(row)
    assert (reason.prediction, reason.features) == ("NEGATIVE", ("3:dreadful",))
    others = itertools.product(["the", ""], ["plot", ""], ["was", ""], ["dreadful"], ["today", ""])
    assert set(predict([" ".join(filter(None, words)) for words in others])) == {"NEGATIVE"}
