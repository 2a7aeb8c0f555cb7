"""The engine that predicts every point of a domain, and so needs nothing but `predict`."""

from functools import partial
from typing import Any, cast

import numpy as np

from suffice.context.context import Context
from suffice.context.scores import refuse_chance
from suffice.engines.base import BoxOracle, Engine
from suffice.engines.constraints.oracle import respecting_groups
from suffice.engines.enumeration.oracle import EnumerationOracle, PartialEnumeration
from suffice.errors import UnsupportedError, option
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.search import Subset
from suffice.search.oracle import UndecidedError


class EnumerationEngine(Engine):
    proves = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tables: Recent[EnumerationOracle] = Recent(1)  # The next row will likely share it.

    def box_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        return self.table(domain, deadline) if domain.enumerable else self._in_parts(domain, 0)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        """An enumeration heeds all but the groups by itself."""
        return respecting_groups(oracle, domain) if domain.combinations else oracle

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        if not self.context.domain.enumerable:
            raise UndecidedError
        return self.table(self.context.domain, deadline).differing_pair(free)

    def table(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        """The predictions of a whole domain, or an error if it is too large."""
        self._require_enumerable(domain)
        key = (domain.box, *(rows.tobytes() for rows in domain.combinations.values()))
        return self._tables.get(key, lambda: self._enumerated(domain, deadline))

    def covering(self, domain: Domain, needed: Domain) -> BoxOracle:
        """For a domain that is too large: an oracle that decides boxes of the size of `needed`."""
        self._require_enumerable(needed)
        return self._in_parts(domain, needed.n_points)

    def _in_parts(self, domain: Domain, needed: float) -> BoxOracle:
        context = self.context
        return PartialEnumeration(context.predict, context.pace, domain, context.data, needed)

    def _enumerated(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        """A black box may be random only at points that the data lacks, such as ties."""
        context = self.context
        oracle = EnumerationOracle(context.predict, context.pace, domain, deadline)
        again = partial(context.predict_within, deadline=deadline)
        if context.form.opaque and len(suspects := oracle.unsteady(again)):
            refuse_chance(cast(Any, context.predict), suspects, numbers=False)
        return oracle

    def _require_enumerable(self, domain: Domain) -> None:
        if domain.enumerable:
            return
        form, cause = self.context.form, self.context.black_box.cause
        what = f"Exact global contrastive questions on a {form.name} model are"
        if form.opaque:
            cause = f" ({cause})" if cause else ""
            what = f"This model is a black box{cause}, so exact questions are"
        widest = domain.features.names[int(np.argmax(domain.sizes))]
        raise UnsupportedError(
            f"{what} answered by enumeration, but the features that are free have more than "
            f"{MAX_ENUMERATED:,} points (most values: {widest!r}). Pass "
            + option("delta")
            + " for a probabilistic answer, list fewer values in domain, or ask about a row with "
            "only a few features free to change."
        )
