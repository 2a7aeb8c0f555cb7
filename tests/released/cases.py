"""The models and data with which a release saved what lies in its archive."""

import pandas as pd
import pytest

import suffice

NUMBERS = ["age", "income", "debt"]
FITTED = ("tree", "forest", "boosted", "network")
"""Saved by `suffice fit`."""
PIPELINES = ("linear", "black_box", "behind_pipeline", "dropped_id")
FILES = {
    **{name: f"{name}.skops" for name in (*FITTED, *PIPELINES)},
    "xgboost": "xgboost.json",
    "lightgbm": "lightgbm.txt",
    "catboost": "catboost.cbm",
    "onnx_trees": "onnx_trees.onnx",
    "onnx_network": "onnx_network.onnx",
}
NAMES = (*FILES, "torch", "dnf")
BATCHES = {
    "batch.jsonl": "sufficient tree.skops loans.csv --rows few.csv",
    "batch.csv": "contrastive xgboost.json loans.csv --rows few.csv --exclude age",
    "batch.parquet": "sufficient linear.skops loans.csv --rows few.csv --evidence",
    **{
        f"{name}.{ending}": f"{line} loans.csv --rows few.csv --carry id"
        for name, line in {
            "plans": "recourse --cuts 0.4 --labels no,yes xgboost.json",
            "rules": "rule --precision 0.7 tree.skops",
            "notices": "sufficient --size 2 boosted.skops",
        }.items()
        for ending in ("jsonl", "csv", "parquet")
    },
}


def data_of(name, folder):
    loans = pd.read_csv(folder / "loans.csv").drop(columns="repaid")
    if name in ("onnx_trees", "onnx_network", "torch"):
        return loans[NUMBERS].fillna(0).to_numpy("float32")
    if name == "dnf":
        return (loans[NUMBERS] > loans[NUMBERS].median()).astype(bool)
    if name in ("catboost", "behind_pipeline"):  # The model knows a level that these rows lack.
        loans = loans[loans.home != "free"]
    if name == "dummies":
        return pd.get_dummies(loans)
    if name == "dated":
        return loans.assign(opened=pd.to_datetime(2020 + loans.age % 4, format="%Y"))
    if name == "ratio":
        return loans[["age", "income"]].assign(pace=loans.income / loans.age)
    if name == "regressor":
        return loans[NUMBERS]
    if name == "dropped_id":
        return loans.assign(id=[f"customer {i}" for i in range(len(loans))])
    categorical = name in ("xgboost", "lightgbm", "behind_pipeline")
    return loans.astype({"home": "category"}) if categorical else loans


def model_of(name, folder):
    if name == "dnf":
        return suffice.OrthogonalDNF([{"age": True, "debt": False}, {"age": False, "income": True}])
    if name == "bands":
        return suffice.Bands(model_of("boosted", folder), [0.4], labels=["no", "yes"])
    if name != "torch":
        return suffice.load_model(folder / FILES.get(name, f"{name}.skops"))
    torch = pytest.importorskip("torch")
    layers = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    layers.load_state_dict(torch.load(folder / "torch.pt"))
    return layers.eval()


def clusters():
    """A model whose labels ef0cfed learnt as they came, and its data. It saved clusters.json."""
    from sklearn.cluster import KMeans

    data = pd.DataFrame({"a": range(6, -1, -1), "b": [0, 3, 1, 4, 2, 0, 3]})
    model = KMeans(3, random_state=0).fit(data)
    model.cluster_centers_[:] = [[0.9, 0.7], [2.8, 3.1], [5.3, 1.2]]
    return model, data
