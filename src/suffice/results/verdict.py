"""What an independent check made of an answer, or of each line of a batch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from suffice._moved import pickled_by_name
from suffice.results.answer import Table
from suffice.results.formats.codec import FLAG, Keys
from suffice.results.formats.parts import Added, Savable, field_codecs
from suffice.results.formats.tables import row_lines
from suffice.results.proof import Proof
from suffice.results.text import counted, printable

Status: TypeAlias = Literal["confirmed", "refuted", "not checked"]
Finding: TypeAlias = Literal["verified", "rejected", "not verified", "unreadable", "no answer"]

_LINES_SHOWN = 20
_FAULTS = ("rejected", "not verified", "unreadable")


@pickled_by_name
@dataclass(frozen=True)
class Claim:
    """One thing that an answer asserts.

    Attributes
    ----------
    name
        The field of the answer that asserts it, or "model", "data", "sufficient", "contrastive".
    status
        "confirmed", "refuted" or "not checked".
    detail
        What was found, or why nothing was.
    row
        A table of the row that refutes the claim, if one does; two rows for a global claim.
    """

    name: str
    status: Status
    detail: str
    row: Table = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        lines = [f"{self.status:<12} {self.name}: {printable(self.detail)}"]
        return "\n".join(lines + [f"{'':<14} {line}" for line in row_lines(self.row)])


@pickled_by_name
@dataclass(frozen=True)
class Verdict(Savable):
    """Each claim of an answer, as confirmed, refuted or not checked. It is true if `ok`.

    Attributes
    ----------
    question, domain
        In words, what was checked and over which rows.
    titles
        Which column or class each of the answer's titles stands for.
    proof
        For trees, the certificates that were replayed. Save them to check again without a search.
    """

    claims: tuple[Claim, ...]
    question: str = ""
    domain: str = ""
    proof: Proof | None = field(default=None, compare=False, repr=False)
    titles: Added[tuple[str, ...]] = ()

    @property
    def ok(self) -> bool:
        """Whether every claim was confirmed."""
        return not self.refuted and not self.unchecked

    @property
    def refuted(self) -> tuple[Claim, ...]:
        return tuple(claim for claim in self.claims if claim.status == "refuted")

    @property
    def unchecked(self) -> tuple[Claim, ...]:
        return tuple(claim for claim in self.claims if claim.status == "not checked")

    @classmethod
    def _keys(cls) -> Keys:
        return {"ok": FLAG, **field_codecs(cls, "question", "domain", "titles", "claims")}

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        total = counted(len(self.claims), "claim")
        if self.refuted:
            headline = f"Rejected: {len(self.refuted)} of {total} refuted."
        elif self.unchecked:
            headline = (
                f"Not verified: nothing refuted, but {len(self.unchecked)} of {total} not checked."
            )
        else:
            headline = f"Verified: all {total} confirmed."
        scope = {"Question:": self.question, "Domain:": self.domain}
        lines = [f"{title:<12} {printable(text)}" for title, text in scope.items() if text]
        return "\n".join([headline, *lines, *map(str, self.claims)])


@pickled_by_name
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


@pickled_by_name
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
