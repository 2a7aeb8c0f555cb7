"""A subset-minimal reason for each image, by a deletion loop that asks Marabou about each pixel.

Pixels are tried by rising sensitivity, as in VeriX. A query holds only the pixels that are free,
and the rival that last won is asked first.
"""

import json
import math
import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np

with warnings.catch_warnings(action="ignore"):  # It asks for TensorFlow, which is not needed.
    from maraboupy import Marabou, MarabouCore


def scores(layers, images):
    for weights, bias in layers[:-1]:
        images = np.maximum(images @ weights + bias, 0)
    return images @ layers[-1][0] + layers[-1][1]


def network_query(layers, low, high):
    """The network on a box, and the first of its output variables."""
    free, (weights, bias) = low < high, layers[0]
    layers = [(weights[free], bias + low[~free] @ weights[~free]), *layers[1:]]
    query, inputs = MarabouCore.InputQuery(), range(free.sum())
    query.setNumberOfVariables(
        len(inputs) + sum(2 * len(b) for _, b in layers) - len(layers[-1][1])
    )
    for variable, least, most in zip(inputs, low[free], high[free], strict=True):
        query.markInputVariable(variable, variable)
        query.setLowerBound(variable, least)
        query.setUpperBound(variable, most)
    for depth, (weights, bias) in enumerate(layers, 1):
        sums = range(inputs.stop, inputs.stop + len(bias))
        for variable, line, shift in zip(sums, weights.T.tolist(), bias, strict=True):
            equation = MarabouCore.Equation()
            for weight, source in zip(line, inputs, strict=True):
                equation.addAddend(weight, source)
            equation.addAddend(-1, variable)
            equation.setScalar(-shift)
            query.addEquation(equation)
        inputs = range(sums.stop, sums.stop + len(bias))
        if depth < len(layers):
            for before, after in zip(sums, inputs, strict=True):
                MarabouCore.addReluConstraint(query, before, after)
                query.setLowerBound(after, 0)
    return query, sums.start


def can_win(layers, low, high, lead, end):
    """Whether a rival's lead reaches zero in the box; None if time ran out."""
    weights, bias = layers[-1]
    last = weights @ lead[:, None], bias @ lead[:, None]
    query, output = network_query([*layers[:-1], last], low, high)
    query.markOutputVariable(output, 0)
    query.setLowerBound(output, 0)
    seconds = max(1, math.ceil(end - time.perf_counter()))
    options = Marabou.createOptions(timeoutInSeconds=seconds, verbosity=0)
    verdict = MarabouCore.solve(query, options, "")[0]
    return None if time.perf_counter() > end else verdict != "unsat"


def reason(layers, image, epsilon, end):
    """The pixels kept, or None if time ran out."""
    own = scores(layers, image)
    leads = np.eye(len(own))[np.argsort(-own)[1:]] - np.eye(len(own))[own.argmax()]
    least, most = np.maximum(image - epsilon, 0), np.minimum(image + epsilon, 1)
    alone = [scores(layers, image + np.diag(moved - image)) @ leads[0] for moved in (least, most)]
    low, high, leads, kept = image.copy(), image.copy(), list(leads), []
    for pixel in np.argsort(np.maximum(*alone)):
        low[pixel], high[pixel] = least[pixel], most[pixel]
        for position, lead in enumerate(leads):
            if (wins := can_win(layers, low, high, lead, end)) is None:
                return None
            if wins:
                low[pixel] = high[pixel] = image[pixel]
                kept.append(pixel)
                leads.insert(0, leads.pop(position))
                break
    return kept


def main(source, target):
    layers, images, epsilon, cap = pickle.loads(Path(source).read_bytes())
    results = []
    for image in images:
        start = time.perf_counter()
        kept = reason(layers, image, epsilon, start + cap)
        results.append([time.perf_counter() - start, None if kept is None else len(kept)])
    Path(target).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
