import json
from pathlib import Path

import pandas as pd
import pytest


def test_the_checks_answer_as_python_does_and_verify(run, explainer):
    assert (
        run("dependence FILES --features housing").out == f"{explainer.dependence(['housing'])}\n"
    )
    assert run("dependence FILES --features housing --rows rows.csv -o out.csv").status == 0
    assert list(pd.read_csv("out.csv").depends) == list(
        explainer.dependence(["housing"]).depends[:12]
    )
    for line, check in {
        "ignores FILES --features housing": explainer.ignores(["housing"]),
        "monotone FILES --feature age --decreasing": explainer.monotone("age", increasing=False),
    }.items():
        assert run(line)[:2] == (0 if check else 1, f"{check}\n")
        run(f"{line} -o check.json")
        assert run("verify check.json FILES").status == 0


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.slow
def test_a_batch_is_verified_line_by_line(run, n_jobs):
    run("sufficient FILES --rows rows.csv -o all.jsonl")
    assert run("verify all.jsonl FILES").out == "Verified. Of 12 lines: 12 verified.\n"
    lines = Path("all.jsonl").read_text().splitlines()
    lines[0] = lines[0][:50]
    lines[3] = json.dumps(json.loads(lines[3]) | {"features": [], "ranked": []})
    lines[5] = json.dumps({"format": 1, "row": 5, "error": "InputError", "message": "Bad."})
    Path("all.jsonl").write_text("\n".join(lines))
    status, out, _ = run(f"verify all.jsonl FILES --n-jobs {n_jobs}")
    assert status == 1
    assert "1 unreadable, 9 verified, 1 rejected, 1 no answer" in out
    assert "line 1, unreadable: It is not JSON" in out
    assert "line 4, rejected" in out


def test_a_proof_is_saved_and_replayed(run):
    run("sufficient FILES --row 0 -o reason.json")
    assert run("verify reason.json FILES --save-proof proof.npz").status == 0
    assert run("verify reason.json FILES --proof proof.npz").status == 0
    assert run("verify reason.json FILES --proof data.csv").status == 2
