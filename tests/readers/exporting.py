"""A pytest plugin that lets skl2onnx, which writes our ONNX models, load beside scikit-learn."""


def pytest_configure():
    from sklearn import linear_model

    # skl2onnx 1.20 imports these, and scikit-learn 1.10 has dropped them. No test exports one.
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        if not hasattr(linear_model, name):
            setattr(linear_model, name, type(name, (), {}))
