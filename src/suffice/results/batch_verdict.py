"""What an independent check made of each line of a batch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from suffice.results.text import counted, printable
from suffice.results.verdict import Verdict

Finding: TypeAlias = Literal["verified", "rejected", "not verified", "unreadable", "no answer"]

_LINES_SHOWN = 20
_FAULTS = ("rejected", "not verified", "unreadable")


class LineVerdict(NamedTuple):
    line: int
    """Its number in the file, from 1."""
    finding: Finding
    detail: str = ""
    verdict: Verdict | None = None
    """Kept only where it is not `ok`."""
    titles: tuple[str, ...] = ()

    @classmethod
    def of(cls, line: int, verdict: Verdict) -> "LineVerdict":
        if verdict.ok:
            return cls(line, "verified", titles=verdict.titles)
        claim, *_ = verdict.refuted or verdict.unchecked
        finding: Finding = "rejected" if verdict.refuted else "not verified"
        return cls(line, finding, f"{claim.name}: {claim.detail}", verdict, verdict.titles)


@dataclass(frozen=True)
class BatchVerdict:
    """It is true if `ok`.

    Attributes
    ----------
    lines
        For each, its `line` number, its `finding` and a `detail`; and its `verdict` if that is not
        `ok`. A row that failed in the batch has "no answer", and claims nothing.
    """

    lines: tuple[LineVerdict, ...]

    @property
    def counts(self) -> dict[str, int]:
        """How many lines have each finding."""
        return dict(Counter(str(line.finding) for line in self.lines))

    @property
    def titles(self) -> tuple[str, ...]:
        """Which column or class each title stands for, in any of the answers."""
        return tuple(dict.fromkeys(title for line in self.lines for title in line.titles))

    @property
    def ok(self) -> bool:
        """Whether there are answers, every line could be read, and every answer was verified."""
        return "verified" in self.counts and self.counts.keys().isdisjoint(_FAULTS)

    def to_dict(self) -> dict[str, Any]:
        """The counts, and each line that was not verified, as strict JSON."""
        others = [
            {
                "line": line.line,
                "finding": line.finding,
                "detail": line.detail,
                "verdict": None if line.verdict is None else line.verdict.to_dict(),
            }
            for line in self.lines
            if line.finding != "verified"
        ]
        titles = {"titles": list(self.titles)} if self.titles else {}
        return {"ok": self.ok, "counts": self.counts, **titles, "lines": others}

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {finding}" for finding, count in self.counts.items())
        headline = (
            "Verified" if self.ok else "Rejected" if "rejected" in self.counts else "Not verified"
        )
        faults = [line for line in self.lines if line.finding in _FAULTS]
        shown = [
            f"line {f.line:,}, {f.finding}: {printable(f.detail)}" for f in faults[:_LINES_SHOWN]
        ]
        more = [f"And {len(faults) - len(shown):,} more."] * (len(faults) > len(shown))
        titles = [f"They print {printable(', '.join(self.titles))}."] * bool(self.titles)
        return "\n".join(
            [
                f"{headline}. Of {counted(len(self.lines), 'line')}: {counts}.",
                *titles,
                *shown,
                *more,
            ]
        )
