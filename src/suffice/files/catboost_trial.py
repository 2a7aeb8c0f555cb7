"""Tries a CatBoost model in a process of its own, under a cap on memory and time.

CatBoost follows the counts and indices in a file without checking them, and only CatBoost can parse
its binary format. This file is also the script of that process, so it imports nothing of suffice.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

_HEADER_BYTES = 8
_BYTES, _BYTES_PER_BYTE = 2 * 2**30, 100
_SECONDS, _BYTES_PER_SECOND = 15, 100_000
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def check(content: bytes, stored_as: str) -> None:
    """Raise ValueError if loading or using the model would end the process."""
    if stored_as == "cbm":
        size = int.from_bytes(content[4:_HEADER_BYTES], "little")
        if _HEADER_BYTES + size > len(content):
            raise ValueError(f"it records {size:,} bytes, but holds {len(content):,}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model")
        file.write_bytes(content)
        trial = subprocess.run(
            [sys.executable, "-P", __file__, file, stored_as],
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    if trial.returncode:
        cause = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"CatBoost fails on it: {cause or f'exit status {trial.returncode}'}")


def _cap(size: int) -> None:
    if sys.platform != "win32":
        import resource

        for kind, most in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_DATA, _BYTES + _BYTES_PER_BYTE * size),
            (resource.RLIMIT_CPU, _SECONDS + size // _BYTES_PER_SECOND),
        ):
            with suppress(ValueError, OSError):  # A lower cap is in force.
                resource.setrlimit(kind, (most, most))


def _try(file: Path, stored_as: str) -> None:
    _cap(file.stat().st_size)
    import catboost
    import pandas as pd

    model = catboost.CatBoost().load_model(str(file), format=stored_as)
    rows = pd.DataFrame(0, index=range(2), columns=model.feature_names_)
    kind = "Class" if len(model.classes_) else "RawFormulaVal"
    predict = partial(model.predict, prediction_type=kind, thread_count=1)
    for use in (
        partial(predict, rows),
        partial(predict, rows.to_numpy()),
        partial(model.save_model, f"{file}.json", format="json"),
    ):
        try:
            use()
        except MemoryError:
            raise
        except Exception:  # No sign of damage: a text feature, say, takes no number.
            continue


if __name__ == "__main__":
    _try(Path(sys.argv[1]), sys.argv[2])
