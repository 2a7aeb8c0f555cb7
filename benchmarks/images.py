"""Sufficient reasons for images, on four published networks, beside two deletion loops.

The folder must hold `networks/`, with the ONNX files, `digits.csv` and `published.csv`.
"""

import resource
import statistics
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from sklearn.datasets import load_sample_images

import suffice
from benchmarks import common
from suffice.engines.base import Case
from suffice.models.layers import dense
from suffice.models.outcome import other_than
from suffice.runtime.deadline import Deadline

SMALL = ["mnist_dense", "mnist_conv"]
LARGE = [("mnist_conv_large", 0.3), ("mnist_conv_large", 0.05), ("cifar_resnet", 0.03)]
EPSILON = 0.05
SPEED_UP = 22
"""Against the loop of linear bounds, a quick question gets so many times less time."""
ATTACK_STEPS = 40


class Subject(NamedTuple):
    name: str
    model: onnx.ModelProto
    images: np.ndarray
    epsilon: float
    explainer: suffice.Explainer

    @classmethod
    def of(cls, folder, name, epsilon):
        model = onnx.load(folder / f"{name}.onnx")
        images = (digits(folder) if name.startswith("mnist") else crops()).astype(np.float32)
        explainer = suffice.Explainer(model, images, n_threads=1)
        explainer.sufficient(images[-1], epsilon=epsilon, time_limit=0.5)  # Loads the kernels.
        return cls(name, model, images, epsilon, explainer)

    def ask(self, positions, **options):
        """The seconds and the reason for each of these images."""
        ask = partial(self.explainer.sufficient, epsilon=self.epsilon, **options)
        return [common.timed(partial(ask, self.images[position])) for position in positions]


def digits(folder):
    return pd.read_csv(folder / "digits.csv").to_numpy()[:, :-1].reshape(-1, 1, 28, 28) / 255


def crops():
    """Squares of 128 pixels from two photographs in turn, scaled down to 32."""
    squares = [
        photo[top : top + 128, left : left + 128].reshape(32, 4, 32, 4, 3).mean(axis=(1, 3))
        for top in (128, 0, 256)
        for left in (256, 128, 384, 0)
        for photo in load_sample_images().images
    ]
    scaled = np.transpose(squares, (0, 3, 1, 2))
    return (scaled - scaled.min()) / np.ptp(scaled)


def mean_seconds(runs):
    return statistics.fmean(seconds for seconds, _ in runs)


def mean_size(runs):
    return statistics.fmean(len(reason.features) for _, reason in runs)


def beside_marabou(subject, published, arguments):
    """A capped image counts at the cap, so where there is one the ratios are lower bounds."""
    positions = published.image.tolist()
    quick, full = subject.ask(positions, time_limit=arguments.quick), subject.ask(positions)
    row = {
        "network": subject.name,
        "images": len(positions),
        "FAME, pixels": published.fame_pixels.mean(),
        f"in {arguments.quick:g} s, pixels": mean_size(quick),
        "its mean s": mean_seconds(quick),
        "default limit, pixels": mean_size(full),
        "mean s": mean_seconds(full),
        "slowest s": max(seconds for seconds, _ in full),
        "proved minimal": f"{statistics.fmean(not r.undecided for _, r in full):.0%}",
    }
    if count := arguments.marabou:
        network, rows = subject.explainer._context.form, subject.images[positions[:count]]
        first = dense(network.first.slope), network.first.bias + network.first.offset.sum(axis=0)
        layers = [first, *((layer.weights, layer.bias) for layer in network.layers)]
        job = layers, rows.reshape(count, -1).astype(float), EPSILON, arguments.cap
        theirs = common.run_peer("marabou_deletion.py", *job)
        row |= {
            "Marabou, mean s": mean_seconds(theirs),
            "capped": f"{sum(size is None for _, size in theirs)}/{count}",
            "Marabou / quick": mean_seconds(theirs) / mean_seconds(quick[:count]),
            "Marabou / default": mean_seconds(theirs) / mean_seconds(full[:count]),
        }
    return row, list(zip(positions * 2, quick + full, strict=True))


def bound_each_pixel(subject, position):
    """How many pixels a deletion loop keeps, by rising sensitivity, with our own linear bound."""
    context, row = subject.explainer._context, subject.images[position].ravel().astype(float)
    domain, deadline = context.domain.around(row, np.full(len(row), subject.epsilon)), Deadline()
    label = int(context.predict(row[None])[0])
    oracle = context.engine.oracle(domain, deadline).at(Case(row, label, other_than(label), domain))
    free = frozenset()
    for pixel in oracle.removal_order():
        if oracle.bounded(free | {pixel}, deadline, steps=0):
            free |= {pixel}
    return len(oracle.units - free)


def beside_bounds(subject, count, limit):
    theirs = [common.timed(partial(bound_each_pixel, subject, at)) for at in range(count)]
    quick = [subject.ask([at], time_limit=s / SPEED_UP)[0] for at, (s, _) in enumerate(theirs)]
    full = subject.ask(range(count), time_limit=limit)
    row = {
        "network": subject.name,
        "epsilon": subject.epsilon,
        "loop, pixels": ", ".join(str(size) for _, size in theirs),
        "loop, mean s": mean_seconds(theirs),
        "quick, pixels": ", ".join(str(len(r.features)) for _, r in quick),
        "loop / quick": mean_seconds(theirs) / mean_seconds(quick),
        f"in {limit:g} s, pixels": ", ".join(str(len(r.features)) for _, r in full),
        "undecided": ", ".join(str(len(r.undecided)) for _, r in full),
        "mean s": mean_seconds(full),
        "peak MB so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    return row, list(zip([*range(count)] * 2, quick + full, strict=True))


def in_torch(model):
    """The graph as a function that has gradients. It shares no code with our readers."""
    import torch  # Only now, so that it does not count in the peak of memory.

    torch.set_num_threads(1)
    operations = {
        "Conv": lambda x, w, b, strides, pads, **_: torch.conv2d(x, w, b, strides, pads[:2]),
        "Gemm": lambda x, w, b, transB=0: x @ (w.T if transB else w) + b,
        "Transpose": lambda x, perm: x.permute(perm),
        "Flatten": lambda x: x.flatten(1),
        "Relu": torch.relu,
        "Add": torch.add,
    }
    stored = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in model.graph.initializer}

    def gradient(images, leads):
        values = stored | {"image": torch.tensor(images, requires_grad=True)}
        for node in model.graph.node:
            options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            last = operations[node.op_type](*map(values.get, node.input), **options)
            values[node.output[0]] = last
        return torch.autograd.grad(last, values["image"], torch.tensor(leads))[0].numpy()

    return gradient


def attacked(subject, answers):
    """Projected gradient steps towards each rival, judged by onnxruntime after every step.

    As a control, the attack is repeated with every tenth pixel of the reason set free.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(subject.model.SerializeToString(), options)
    gradient, side = in_torch(subject.model), subject.images.shape[-1]
    names = np.array([[f"r{y}c{x}" for x in range(side)] for y in range(side)])

    def breaks(image, kept):
        own = session.run(None, {"image": image[None]})[0].argmax()
        leads = np.delete(np.eye(10) - np.eye(10)[own], own, axis=0).astype(np.float32)
        radius = np.float32(subject.epsilon - 1e-7) * ~np.isin(names, kept)
        low, high = np.maximum(image - radius, 0), np.minimum(image + radius, 1)
        trials = np.tile(image, (len(leads), 1, 1, 1))
        for step in range(ATTACK_STEPS):
            moves = np.sign(gradient(trials, leads)) * radius * (1 - step / ATTACK_STEPS) ** 2
            trials = np.clip(trials + moves, low, high)
            if (session.run(None, {"image": trials})[0].argmax(axis=1) != own).any():
                return True
        return False

    reasons = dict.fromkeys((at, reason.features) for at, (_, reason) in answers)
    controls = [(at, np.delete(kept, np.s_[::10])) for at, kept in reasons if kept]
    return {
        "network": subject.name,
        "epsilon": subject.epsilon,
        **{
            title: f"{sum(breaks(subject.images[at], kept) for at, kept in sets)}/{len(sets)}"
            for title, sets in (("reasons broken", reasons), ("controls broken", controls))
        },
    }


def main():
    parser = common.options(__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every n-th published image")
    parser.add_argument("--quick", type=float, default=0.1, help="the quick question's seconds")
    parser.add_argument("--marabou", type=int, default=3, help="images for Marabou, of the first")
    parser.add_argument("--cap", type=float, default=120, help="Marabou's seconds for an image")
    parser.add_argument("--large", type=int, default=4, help="images for each large network")
    parser.add_argument("--limit", type=float, default=10, help="our seconds for each of those")
    arguments = parser.parse_args()
    if arguments.folder is None:
        parser.error("Give the folder that holds networks/.")
    folder, small, large, asked = arguments.folder / "networks", [], [], []
    published = pd.read_csv(folder / "published.csv")
    for name, epsilon in [(name, EPSILON) for name in SMALL] + LARGE * bool(arguments.large):
        if name in (arguments.sets or [name]):
            subject = Subject.of(folder, name, epsilon)
            if name in SMALL:
                own = published[published.model == name][:: arguments.every]
                row, answers = beside_marabou(subject, own, arguments)
            else:
                row, answers = beside_bounds(subject, arguments.large, arguments.limit)
            (small if name in SMALL else large).append(row)
            asked.append((subject, answers))
    for rows in filter(None, (small, large)):
        common.print_table(rows)
    common.print_table([attacked(*each) for each in asked])


if __name__ == "__main__":
    main()
