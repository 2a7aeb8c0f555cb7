"""A model made of models inside a program: each member as it is alone, and a formula over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance
from suffice.checker.programs.curves import Amount, Graph
from suffice.checker.programs.encoding import Encoding
from suffice.checker.programs.networks import NetworkEncoding, SegmentChoice
from suffice.checker.programs.program import (
    ONE,
    Cells,
    Linear,
    MixedProgram,
    borders,
    evaluated,
    minus,
    summed,
)
from suffice.checker.programs.scores import Formula
from suffice.checker.programs.segments import Segments, pieces_of
from suffice.checker.programs.trees import CellChoice, Flows, TreesEncoding, breakpoints
from suffice.models.composite import Composite, Member, Raw
from suffice.models.layers import FirstLayer
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.steps import snapped
from suffice.schema.valueset import ValueSet


@dataclass(frozen=True, eq=False)
class _Shared:
    """A feature's value, which every member takes."""

    cells: dict[int, Cells]
    changed: Linear
    value: Callable[[Floats], Floats]
    by_layer: dict[FirstLayer, SegmentChoice]


class _Row(NamedTuple):
    unknowns: Sequence[_Shared]
    classes: Sequence[int]
    formula: Formula


class CompositeEncoding(Encoding[Any]):
    def __init__(self, program: MixedProgram, instance: Instance, count_changes: bool) -> None:
        super().__init__(program, instance, count_changes)
        self._form = form = cast(Composite, instance.form)
        self._trees = {
            trees: TreesEncoding(program, replace(instance, form=trees), count_changes)
            for trees in form.ensembles
        }
        self._layers = {
            layer: NetworkEncoding(
                program, replace(instance, form=alone(form, layer)), count_changes
            )
            for layer in form.layers
        }
        self._rows: list[_Row] = []
        self._ties: list[Graph] = []

    def unknown(self, region: Domain, feature: int, cuts: Floats) -> _Shared:
        region, cuts = common_cells(self._instance, region, feature, cuts)
        if not self._layers:
            cell: CellChoice = next(iter(self._trees.values())).unknown(region, feature, cuts)
            return _Shared(cell.cells, cell.changed, cell.value, {})
        return self._tied({k: x.unknown(region, feature, cuts) for k, x in self._layers.items()})

    def classify(
        self, unknowns: Sequence[_Shared], classes: Sequence[int]
    ) -> Callable[[Floats], None]:
        forests = self._forests(unknowns)
        formula = Formula(self.program, partial(self._raw, unknowns, forests))
        self._rows.append(_Row(unknowns, classes, formula))
        self.require_any({label: self._margins(formula, label) for label in classes})
        return partial(self._cut_off, unknowns, forests)

    def refine(self, solution: Floats) -> bool:
        for unknowns, classes, formula in self._rows:
            row = self._instance.reference.copy()
            for unknown in unknowns:
                row[list(unknown.cells)] = unknown.value(solution)
            if self._form.sure_classes(self._instance.model_rows(row[None]))[0] not in classes:
                refined = [graph.refine(solution) for graph in (*formula.graphs, *self._ties)]
                if any(refined):
                    return True
        return False

    def sums(self, unknowns: Sequence[_Shared]) -> Callable[[Raw], Amount]:
        """The sums of the members, for a row of these values."""
        return partial(self._raw, unknowns, self._forests(unknowns))

    def _forests(self, unknowns: Sequence[_Shared]) -> dict[Member, list[Flows]]:
        return {trees: encoding.leaves(unknowns) for trees, encoding in self._trees.items()}

    def _margins(self, formula: Formula, label: int) -> list[Linear]:
        form = self._form
        if form.cuts is None:
            amounts = list(map(formula.amount, form.scores))
            rest = (other for at, other in enumerate(amounts) if at != label)
            return [formula.margin(Amount.total([(1, amounts[label]), (-1, x)])) for x in rest]
        return formula.margins_within(form.scores[0], *band_of(form, label))

    def _raw(
        self, unknowns: Sequence[_Shared], forests: dict[Member, list[Flows]], raw: Raw
    ) -> Amount:
        if isinstance(raw.member, Trees):
            found, error = _of_trees(raw.member, forests[raw.member], raw.index)
        else:
            layer, k = raw.member, raw.index
            parts = [unknown.by_layer[layer].outputs for unknown in unknowns]
            terms = (part.of(np.eye(len(layer.bias))[k]) for part in parts)
            low, high = layer.bias[k] + np.sum([(x.low[k], x.high[k]) for x in parts], axis=0)
            found = Amount(summed({ONE: layer.bias[k]}, *terms), low, high)
            error = layer.bias_error[k] + sum(part.error[k] for part in parts)
        # The solver's tolerance moves the terms, but not the ends of the model's own sum.
        strayed = 10 * self.program.tolerance * (found.high - found.low)
        return found._replace(error=strayed).off_by(float(error))

    def _tied(self, parts: dict[FirstLayer, SegmentChoice]) -> _Shared:
        """Each layer has chosen a segment and a place on it. They must all mean one value."""
        first, *others = choices = list(parts.values())
        ends = same_ends([each.segments for each in choices])
        straight, places = dict[int, Linear](), dict[int, Callable[[Floats], Floats]]()
        for segment in range(len(ends)):
            for other in others:
                same = minus(first.choice.picks(segment), other.choice.picks(segment))
                self.program.require(same, 0.0, 0.0)
            moving = [each for each in choices if each.fractions[segment]]
            moving.sort(key=lambda each: each.segments.curves[segment] is not None)
            if len(moving) == 1 and moving[0].segments.curves[segment]:
                places[segment] = moving[0].value
            elif moving:
                straight[segment] = self._along(moving, segment)

        def value(solution: Floats) -> Floats:
            segment = first.choice.made(solution)
            if segment not in straight:
                return places.get(segment, first.value)(solution)
            low, high = ends[segment]
            found = low + evaluated(straight[segment], solution) * (high - low)
            return np.asarray(np.clip(snapped(first.segments.column, found), low, high))

        flat = not (straight or places)
        cells = {at: replace(x, fractions=straight, flat=flat) for at, x in first.cells.items()}
        return _Shared(cells, first.changed, value, parts)

    def _along(self, moving: Sequence[SegmentChoice], segment: int) -> Linear:
        """How far along a segment the value lies, with each layer's own place tied to that."""
        along = moving[0].fractions[segment]
        if moving[0].segments.curves[segment]:
            along = {self.program.variable(): 1.0}
            self.program.require(minus(along, moving[0].choice.picks(segment)), high=0.0)
        for each in moving:
            place = Amount(along, 0.0, 1.0)
            if curve := each.segments.curves[segment]:
                function = partial(_share_of_curve, curve, *each.segments.ends[segment, :, 0])
                self._ties.append(Graph(self.program, function, place))
                place = self._ties[-1].result
            self.program.require(
                minus(each.fractions[segment], place.terms), -place.error, place.error
            )
        return along

    def _cut_off(
        self, unknowns: Sequence[_Shared], forests: dict[Member, list[Flows]], solution: Floats
    ) -> None:
        """A no-good cut: some tree or some term must give another value than in `solution`."""
        alike = [x for t, own in self._trees.items() for x in own.alike(forests[t], solution)]
        for part in (part for unknown in unknowns for part in unknown.by_layer.values()):
            segment, added = part.choice.made(solution), part.segments.added
            if part.fractions[segment]:
                raise UncheckedError(
                    "A score comes within rounding of a cut, which no solver can settle."
                )
            alike.append(part.choice.among((added == added[segment]).all(axis=(1, 2))))
        self.program.require(summed(*alike), high=len(alike) - 1.0)


def alone(form: Composite, layer: FirstLayer) -> Network:
    """A member that is a sum of terms, as the linear model that the other methods take."""
    return Network(layer, (), None, form.black_box, {})


def common_cells(
    instance: Instance, region: Domain, feature: int, cuts: Floats
) -> tuple[Domain, Floats]:
    """The region less the feature's values that some member refuses, and all members' cuts."""
    form, (at, *others) = cast(Composite, instance.form), region.features.columns[feature]
    if others or (read := instance.input_of(at)) is None:
        return region, cuts
    values, found = region.box[at], [cuts, *(breakpoints(trees, read) for trees in form.ensembles)]
    for layer in form.layers:
        pieces = list(pieces_of(alone(form, layer), read))
        spans = (span for piece in pieces for span in piece.spans)
        values &= ValueSet.joining(spans, any(piece.missing for piece in pieces))
        found += (np.array(borders(piece)) for piece in pieces)
    box = (*region.box[:at], values, *region.box[at + 1 :])
    return replace(region, box=box), np.unique(np.concatenate(found))


def same_ends(parts: Sequence[Segments]) -> Floats:
    first, *others = parts
    if any(not np.array_equal(first.ends, each.ends, equal_nan=True) for each in others):
        raise UncheckedError(f"The members take different values of {first.column.name!r}.")
    return first.ends


def band_of(form: Composite, label: int) -> tuple[float, float]:
    """The least and the greatest score that may have a class."""
    assert form.cuts is not None
    band = label if form.rising else len(form.cuts) - label
    low = np.append(-np.inf, form.cuts - form.cut_errors)[band]
    return low, np.append(form.cuts + form.cut_errors, np.inf)[band]


def rounding_of(trees: Trees, count: int, size: float) -> float:
    """How far the library's sum of so many of the trees can be off, if it stays within a size."""
    last_place = float(np.finfo(np.float32 if trees.vote.float32 else np.float64).eps)
    return (count + 8 * (1 + len(trees.vote.stages.ends))) * last_place * size


def _of_trees(trees: Trees, forest: Sequence[Flows], index: int) -> tuple[Amount, float]:
    """One of their sums, and how far the library's rounding can move it."""
    vote, base = trees.vote, float(trees.vote.base[index])
    parts, low, high, size = [{ONE: base}], base, base, abs(base)
    for first, leaves in zip(vote.first_score.tolist(), forest, strict=True):
        if 0 <= index - first < vote.values.shape[1]:
            values = vote.values[list(leaves), index - first]
            # What all leaves share is a constant, so that the solver sees only what varies.
            common = float(np.clip(0.0, values.min(), values.max()))
            parts += [
                dict(zip(leaves.values(), (values - common).tolist(), strict=True)),
                {ONE: common},
            ]
            low, high, size = low + values.min(), high + values.max(), size + np.abs(values).max()
    error = rounding_of(trees, len(parts) // 2, float(size))
    return Amount(summed(*parts), float(low), float(high)), error


def _share_of_curve(
    curve: Callable[[Floats], Floats], low: float, high: float, *shares: Floats
) -> tuple[Floats, Floats]:
    """From shares of the way along a segment, to shares of what a monotone curve moves on it."""
    start, stop = curve(np.array([low, high]))
    values = (np.clip(low + share * (high - low), low, high) for share in shares)
    least, most = ((curve(x.ravel()).reshape(x.shape) - start) / (stop - start) for x in values)
    return least, most
