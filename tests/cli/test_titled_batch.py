"""A batch with titles, from one release to the next."""

from pathlib import Path

from suffice.context import titles
from suffice.results.question import Titles
from tests.cli.test_rows import BATCH


def test_resuming_depends_on_the_titles_alone(run, monkeypatch):
    line = f"{BATCH} --feature-titles titles.csv -o out.jsonl --resume"
    Path("titles.csv").write_text("feature,title\nage,Years\n")
    with monkeypatch.context() as patch:  # As before titles had a digest.
        patch.setattr(titles, "titles_for", lambda _, features, __: Titles(features, {}))
        assert run(line).status == 0
    assert "12 by an earlier run" in run(line).err
    Path("titles.csv").write_text("feature,title\nage,Years of life\n")
    assert "different question" in run(line).err
