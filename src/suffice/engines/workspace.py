"""A context with the engines that its questions share, each built when it is first needed."""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from suffice.context.context import Context, shared
from suffice.distributions.base import FittedDistribution
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.marginal import FittedMarginal
from suffice.engines.base import Engine
from suffice.engines.enumeration.engine import EnumerationEngine
from suffice.models.composite import Composite
from suffice.models.dnf import OrthogonalDNF
from suffice.models.form import Form
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.values.means.score import MeanScore
from suffice.values.redrawn import RedrawnModel

ENGINES: dict[type[Form], str] = {
    Trees: "suffice.engines.trees.engine:TreeEngine",
    Network: "suffice.engines.networks.engine:NetworkEngine",
    Composite: "suffice.engines.composite.engine:CompositeEngine",
}
"""By name, so that only the one in use is imported. A form that is not listed is enumerated."""


class Workspace(Context):
    @cached_property
    def engine(self) -> Engine:
        engine = ENGINES.get(type(self.form.on_inputs))
        return self.enumeration if engine is None else resolve_name(engine)(self)

    @cached_property
    def enumeration(self) -> EnumerationEngine:
        """On a small domain, it stands in for what the form's own engine lacks."""
        return EnumerationEngine(self)

    @cached_property
    def redrawn_model(self) -> RedrawnModel:
        return self._redrawn_from(self.fitted)

    @cached_property
    def marginal_model(self) -> RedrawnModel:
        """The model under the marginal distribution of the data."""
        return self._redrawn_from(FittedMarginal(self.features, self.data, self.data))

    @shared
    def mean_score(self) -> MeanScore:
        return MeanScore(self, self.redrawn_model)

    @shared
    def quartiles(self) -> FittedEmpirical:
        return FittedEmpirical(self.data, self.bounded_domain, bins=4)

    def _parts_for_a_twin(self) -> dict[str, Any]:
        parts = super()._parts_for_a_twin()
        # Any other distribution may look at the row, names and all.
        if "mean_score" in vars(self) and self.fitted.interventional:
            parts["mean_score"] = self.mean_score
        return parts

    def _redrawn_from(self, fitted: FittedDistribution) -> RedrawnModel:
        return RedrawnModel(
            self.form,
            self.trees,
            fitted,
            self.data[0],
            self.predictions,
            self.n_threads,
            self.pace,
            orthogonal=isinstance(self.model, OrthogonalDNF),
        )
