import pytest
from sklearn.pipeline import Pipeline

from suffice.context.validation import open_context

_OPENED = {}


@pytest.fixture(autouse=True, scope="module")
def read_each_pipeline_once():
    """Reading a model takes far longer than the checks that these tests repeat on it."""

    def remembered(kind, model, data, distribution, *options, **keywords):
        if not isinstance(model, Pipeline):
            return open_context(kind, model, data, distribution, *options, **keywords)
        described = getattr(distribution, "describe", lambda: distribution)()
        key = (kind, model, len(data), repr((described, options, keywords)))
        if key not in _OPENED:
            _OPENED[key] = open_context(kind, model, data, distribution, *options, **keywords)
        return _OPENED[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("suffice.explainer.open_context", remembered)
        patch.setattr("suffice.checker.verifying.open_context", remembered)
        yield
