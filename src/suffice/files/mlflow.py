"""Finds the model in a folder that MLflow saved. MLflow's own loader runs code that it names."""

from pathlib import Path

from suffice.errors import InputError, summary
from suffice.files.paths import quoted
from suffice.readers.deployed import is_plain
from suffice.runtime.extras import require

MANIFEST = "MLmodel"


def model_file(folder: Path) -> Path | None:
    """The file of the library's own model; None if its pyfunc does more than call that."""
    yaml = require("yaml", "mlflow", "Reading an MLflow model")
    try:
        flavour = yaml.safe_load((folder / MANIFEST).read_bytes())["flavors"]["python_function"]
        if not is_plain(flavour) or flavour.get("code"):
            return None
        file: Path = (folder / flavour.get("model_path", flavour.get("data"))).resolve()
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{quoted(folder / MANIFEST)} is damaged ({summary(error)}). Save the model again."
        ) from error
    if not file.is_relative_to(folder.resolve()):
        raise InputError(
            f"{quoted(folder / MANIFEST)} names a file outside its folder. Name that file itself."
        )
    return file
