"""A context with the engines that its questions share, each built when it is first needed."""

from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from suffice.context.context import Context, shared
from suffice.context.scores import refuse_chance
from suffice.context.split_view import SplitView
from suffice.distributions.base import FittedDistribution
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.engines.base import BoxOracle
from suffice.engines.constraints.oracle import respecting_groups
from suffice.engines.enumeration.oracle import EnumerationOracle, PartialEnumeration
from suffice.engines.networks.oracle import NetworkOracle
from suffice.engines.trees.conflicts import Conflicts
from suffice.engines.trees.constrained import ConstrainedTrees
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.errors import UnsupportedError, option
from suffice.models.dnf import OrthogonalDNF
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.readers.impurity import impurity_decreases
from suffice.readers.nesting import unbanded
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.steps import Stepped, on_steps
from suffice.schema.table import Schema
from suffice.values.paths import PathRegions, Paths
from suffice.values.redrawn import RedrawnModel

_FEW_ROWS = 500
"""Each plan has an oracle of its own, which looks for plain values in this many rows."""


class Workspace(Context):
    def oracle_of(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """For the nearest row that can occur. A network's program takes groups as they are."""
        oracle = self.box_oracle(domain, deadline)
        if isinstance(oracle, NetworkOracle) and domain.combinations:
            return oracle.within(domain)
        return self.restricted(oracle, domain)

    def box_oracle(self, domain: Domain, deadline: Deadline, needed: float = 0) -> BoxOracle:
        """The oracle for the model's form, which `restricted` keeps to the rows that can occur.

        A black box with a large domain is enumerated in parts, of `needed` points if need be.
        """
        schema, oracle = domain.schema, self._oracle
        if any(isinstance(column, Stepped) for column in schema.columns):
            rows = self._inputs[:: len(self._inputs) // _FEW_ROWS + 1]
            oracle, _ = self._stepped.get(id(schema), lambda: (self._on(schema, rows), schema))
        if oracle is None and not domain.enumerable:
            return PartialEnumeration(self.predict, self.pace, domain, self.data, needed)
        return oracle or self.enumeration(domain, deadline)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        """`box_oracle`, held to the groups, constraints and derived columns of a domain."""
        if domain.is_product and not domain.combinations:
            return oracle
        if self.input_trees is not None:
            return ConstrainedTrees(oracle, self.input_trees, domain)
        if isinstance(oracle, NetworkOracle) and not domain.is_product:
            return oracle.within(domain)
        return respecting_groups(oracle, domain)  # An enumeration heeds the rest by itself.

    @property
    def input_trees(self) -> Trees | None:
        """The trees over the model's own columns, even if some of those are derived."""
        form = self.form.on_inputs
        return form if isinstance(form, Trees) else None

    @property
    def paths_suffice(self) -> bool:
        """Whether the paths of one tree settle every exact question about a row."""
        return self.is_single_tree and not self.constraints

    def require_enumerable(self, domain: Domain) -> None:
        if not domain.enumerable:
            raise self._too_large(domain)

    def enumeration(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        self.require_enumerable(domain)
        return self._enumerations.get(
            (domain.box, *(rows.tobytes() for rows in domain.combinations.values())),
            lambda: self._enumerated(domain, deadline),
        )

    def feature_conflicts(self, domain: Domain) -> Conflicts:
        tree = self.single_tree("A conflict is a path of")
        if domain is not self.domain:
            return Conflicts.of_features(tree, domain)
        return self._conflicts.get(None, lambda: Conflicts.of_features(tree, domain))

    def test_conflicts(self, view: SplitView) -> Conflicts:
        return self._conflicts.get(
            view,
            lambda: Conflicts.of_tests(view.source, view.test_of_node, view.trees, len(view.tests)),
        )

    @cached_property
    def redrawn_model(self) -> RedrawnModel:
        return self._redrawn_from(self.fitted)

    @cached_property
    def marginal_model(self) -> RedrawnModel:
        """The model under the marginal distribution of the data."""
        return self._redrawn_from(FittedMarginal(self.features, self.data, self.data))

    @cached_property
    def feature_paths(self) -> Paths | None:
        """For one tree whose features are drawn independently."""
        tree, fitted = self.trees, self.fitted
        if tree is None or not self.is_single_tree or not isinstance(fitted, FittedProduct):
            return None
        return Paths.of(tree, PathRegions.of_features(tree.nodes, fitted.in_cells(tree.grid)))

    def test_paths(self, view: SplitView) -> Paths:
        def paths() -> Paths:
            columns = np.asfortranarray(self.data)
            shares = [test.passing.has_each(columns[:, test.column]).mean() for test in view.tests]
            return Paths.of(view.source, PathRegions.of_tests(view.test_of_node, np.array(shares)))

        return self._test_paths.get(view, paths)

    @shared
    def quartiles(self) -> FittedEmpirical:
        return FittedEmpirical(self.data, self.bounded_domain, bins=4)

    @cached_property
    def impurity_decreases(self) -> Floats:
        assert self.trees is not None
        return impurity_decreases(unbanded(self.model), self.trees, self.data, self.predictions)

    @cached_property
    def _oracle(self) -> BoxOracle | None:
        return self._on(self.schema, self._inputs)

    def _on(self, schema: Schema, inputs: Floats) -> BoxOracle | None:
        """It gives only values that the schema holds, and of those it prefers the `inputs`."""
        form, schema = self.form.on_inputs, schema.of_model
        inputs = on_steps(schema, inputs)
        if isinstance(form, Trees):
            return EnsembleOracle(form, schema, inputs)
        return NetworkOracle(form, schema, inputs) if isinstance(form, Network) else None

    @cached_property
    def _stepped(self) -> Recent[tuple[BoxOracle | None, Schema]]:
        return Recent(1)  # The schema is kept so that no other can take its identity.

    @shared
    def _inputs(self) -> Floats:
        return self.schema.model_rows(self.data)

    @cached_property
    def _enumerations(self) -> Recent[EnumerationOracle]:
        return Recent(1)  # The next row will most likely share the table.

    @cached_property
    def _conflicts(self) -> Recent[Conflicts]:
        return Recent(4)

    @cached_property
    def _test_paths(self) -> Recent[Paths]:
        return Recent(2)

    def _enumerated(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        """A black box may be random only at points that the data lacks, such as ties."""
        oracle = EnumerationOracle(self.predict, self.pace, domain, deadline)
        again = partial(self.predict_within, deadline=deadline)
        if self.form.opaque and len(suspects := oracle.unsteady(again)):
            refuse_chance(cast(Any, self.predict), suspects, numbers=False)
        return oracle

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

    def _too_large(self, domain: Domain) -> UnsupportedError:
        what = f"Exact global questions on a {self.form.name} model are"
        if self.form.opaque:
            cause = f" ({self.black_box.cause})" if self.black_box.cause else ""
            what = f"This model is a black box{cause}, so exact questions are"
        widest = domain.features.names[int(np.argmax(domain.sizes))]
        return UnsupportedError(
            f"{what} answered by enumeration, but the features that are free have more than "
            f"{MAX_ENUMERATED:,} points (most values: {widest!r}). Pass "
            + option("delta")
            + " for a probabilistic answer, list fewer values in domain, or ask about a row with "
            "only a few features free to change."
        )
