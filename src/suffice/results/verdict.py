"""What an independent check made of a reason."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from suffice.results.formats.tables import row_lines, save_table
from suffice.results.proof import Proof
from suffice.results.text import counted, printable

Status: TypeAlias = Literal["confirmed", "refuted", "not checked"]


@dataclass(frozen=True)
class Claim:
    """One thing that a reason asserts.

    Attributes
    ----------
    name
        The field of the reason that asserts it, or "model", "data", "sufficient", "contrastive".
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
    row: Any = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        lines = [f"{self.status:<12} {self.name}: {printable(self.detail)}"]
        return "\n".join(lines + [f"{'':<14} {line}" for line in row_lines(self.row)])


@dataclass(frozen=True)
class Verdict:
    """Each claim of a reason, as confirmed, refuted or not checked. It is true if `ok`.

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
    titles: tuple[str, ...] = ()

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

    def to_dict(self) -> dict[str, Any]:
        """The verdict as strict JSON."""
        claims = [{**vars(claim), "row": save_table(claim.row)} for claim in self.claims]
        scope = {"question": self.question, "domain": self.domain}
        titles = {"titles": list(self.titles)} if self.titles else {}
        return {"ok": self.ok, **scope, **titles, "claims": claims}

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
