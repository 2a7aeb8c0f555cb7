"""What the tests of ONNX and PyTorch models share."""

import numpy as np
import pytest

import suffice
from tests.engines.networks.brute import assert_read_exactly


def session_of(model):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(model.SerializeToString(), options)


def second_probability(model, inputs):
    return np.array([row[1] for row in session_of(model).run(None, inputs)[1]], inputs["X"].dtype)


def assert_bands_read_exactly(model, X, scores, form):
    """With one cut on a row's own score, and another one float below a row's."""
    own = suffice.Bands(model, [0]).scores(X)
    np.testing.assert_allclose(own, scores, rtol=20 * np.finfo(X.dtype).eps)
    low, high = np.quantile(np.unique(own), [0.3, 0.7], method="lower")
    bands = suffice.Bands(model, [low, np.nextafter(high, -np.inf)])
    assert_read_exactly(bands, X, bands.predict, form)
