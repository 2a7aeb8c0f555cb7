"""Every exact question against brute force, among the rows that can occur."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.context.query import ask
from suffice.engines.trees.every_row import ConstrainedGlobalTrees
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.valueset import ValueSet
from suffice.search.oracle import UndecidedError
from tests.engines.constraints.brute import FORMS, NAMES, SETTINGS, SMOOTH, world_of
from tests.engines.networks.brute import inside
from tests.questions.plans import spread

CASES = [(FORMS[(n + step) % 4], name) for n, name in enumerate(SETTINGS) for step in (0, 2)]
SMOOTH_CASES = [
    pytest.param((form, name), marks=[pytest.mark.slow] * (name != "logic"))
    for name in SETTINGS
    for form in SMOOTH
]


@pytest.fixture(params=CASES + SMOOTH_CASES, ids="-".join)
def world(request):
    return world_of(*request.param, 0)


def test_reasons_are_those_of_brute_force(world):
    explainer = world.explainer
    for at in world.some(2):
        row = world.rows.iloc[[at]]
        for kind in ("sufficient", "contrastive"):
            expected, find = world.minimal(kind, at), getattr(explainer, kind)
            assert {frozenset(r.features) for r in explainer.reasons(row, kind=kind)} == expected
            assert frozenset(find(row, method="grow").features) in expected
            assert len(find(row, method="minimum").features) == min(map(len, expected))
        reasons = world.minimal("sufficient", at)
        assert explainer.count(row) == len(reasons)
        for name, verdict in explainer.relevance(row).items():
            uses = [name in reason for reason in reasons]
            assert verdict == ["irrelevant", "relevant", "necessary"][any(uses) + all(uses)]


def test_evidence_is_made_of_rows_that_can_occur(world):
    for at in world.some(2):
        row, label = world.rows.iloc[[at]], world.labels[at]
        reason = world.explainer.sufficient(row)
        for place, name in enumerate(reason.features):
            witness = world.position(reason.witnesses.iloc[[place]])
            assert world.labels[witness] != label
            assert world.agreeing(at, set(reason.features) - {name})[witness]
        inside = world.meeting(reason.conditions)
        assert inside[at]
        assert (world.labels[inside] == label).all()
        contrast = world.explainer.contrastive(row)
        other = world.position(contrast.counterfactual)
        assert world.labels[other] != label
        assert world.agreeing(at, set(world.columns) - set(contrast.features))[other]


def test_global_reasons_are_those_of_brute_force(world):
    for kind in ("sufficient", "contrastive"):
        listed = world.explainer.reasons(kind=kind)
        assert {frozenset(reason.features) for reason in listed} == world.minimal(kind)


@pytest.mark.parametrize("case", [c for c in CASES if c[0] != "function"], ids="-".join)
def test_global_questions_of_trees_need_no_enumeration(case):
    world = world_of(*case, 0)
    context = world.explainer._context
    oracle, domain = context.engine.closest_oracle(context.domain, Deadline()), context.domain
    engine = ConstrainedGlobalTrees(context.engine.trees, oracle, domain, context.data[:1], 0)
    table = context.enumeration.table(domain, Deadline())
    for names in world.subsets[1::3]:
        free = context.features.indices(names)
        changed = engine.changing(free, Deadline())
        assert (changed is None) == (table.changing(free, Deadline()) is None)
        assert changed is None or (changed <= free and table.changing(changed, Deadline()))
        try:
            assert engine.always_changes(free, Deadline()) == table.always_changes(free, Deadline())
        except UndecidedError:
            assert free != context.features.all


def test_the_closest_row_is_that_of_brute_force(world):
    context, rng = world.explainer._context, world.rng
    rows, width = context.data, context.data.shape[1]
    for at in world.some(6):
        query = ask(context, world.rows.iloc[[at]], "contrastive")
        numeric = np.array([column.kind != "category" for column in context.schema.columns])
        slope, gap = rng.random((2, width))
        fee = np.where(numeric & (rng.random(width) < 0.7), 0.0, rng.random(width))
        size = [None, None, 1, 2][rng.integers(4)]
        distance = Distance(query.row, slope * numeric, fee, gap, context.features.of_column, size)
        box = list(query.domain.box)
        for column in rng.choice(width, rng.integers(3)):
            box[column] &= ValueSet.between(*sorted(rng.choice(np.nan_to_num(rows[:, column]), 2)))
        inside = np.all([values.has_each(rows[:, c]) for c, values in enumerate(box)], axis=0)
        rivals = rows[inside & (world.labels != world.labels[at])]
        least = min(map(distance.of, rivals), default=np.inf)
        oracle = context.engine.closest_oracle(query.domain, Deadline())
        found = oracle.closest(tuple(box), query.outcome, distance, np.inf, Deadline())
        assert least * (1 - (1e-3 if found.proved else 1e-5)) <= found.lower_bound
        assert found.lower_bound <= least * (1 + 1e-9)
        if least < np.inf:
            assert distance.of(found.row) == pytest.approx(least, rel=1e-5)
            assert (
                world.labels[world.position(context.schema.decode(found.row[None]))]
                != world.labels[at]
            )
        nearer = oracle.closest(tuple(box), query.outcome, distance, least * 0.99, Deadline())
        assert nearer[:2] == (None, least * 0.99)


@pytest.mark.parametrize("only", [None, ("a", "x"), ("b",), ("idle",)])
def test_recourse_is_that_of_brute_force(world, only):
    (at,) = world.some(1)
    rows, row = world.rows[NAMES], world.rows.iloc[[at]]
    numbers = rows.drop(columns="kind")
    moves = (numbers - numbers.iloc[at]).abs() / numbers.apply(spread)
    moves = moves.assign(kind=1.0).fillna(1.0) * (world.codes != world.codes.iloc[at])
    allowed = world.agreeing(at, set(world.columns) - set(only or world.columns))
    allowed = allowed & (world.labels != world.labels[at])
    allowed &= rows.x.notna() | np.isnan(rows.x[at])
    if not allowed.any():
        with pytest.raises(suffice.NoReasonError):
            world.explainer.recourse(row, only=only)
        return
    plan = world.explainer.recourse(row, only=only)
    assert allowed[world.position(plan.counterfactual)]
    assert plan.distance == pytest.approx(moves.sum(axis=1)[allowed].min())
    assert plan.optimal == (world.form != "function")
    advised = world.agreeing(at, set(world.columns) - set(plan.features))
    advised = advised & world.meeting(plan.conditions)
    assert set(world.labels[advised]) == {plan.counterfactual_prediction}


@pytest.mark.parametrize("setting", ["order", "ratio"])
def test_a_path_and_an_audit_heed_the_constraints(setting):
    world = world_of("tree", setting, 0)
    for at in world.some(4):
        row = world.rows.iloc[[at]]
        path = world.explainer.direct(row)
        assert world.is_sufficient(at, path.features)
        spare = {n for n in path.features if world.is_sufficient(at, set(path.features) - {n})}
        assert set(path.undecided) == spare
        audit = world.explainer.audit(["a", "x"], row)
        assert audit.sufficient == world.is_sufficient(at, ["a", "x"])
        assert (
            audit.sufficient
            or world.labels[world.position(audit.counterexample)] != world.labels[at]
        )
    with pytest.raises(suffice.UnsupportedError, match=r"constraints|derived"):
        world.explainer.sufficient(row, unit="split")


def test_a_column_that_no_tree_tests_can_settle_every_prediction():
    bill = np.linspace(0, 100, 41)
    table = pd.DataFrame({"bill": bill, "twice": 2 * bill})
    tree = DecisionTreeClassifier().fit(table.assign(twice=0.0), bill > 60)
    explainer = suffice.Explainer(tree, table, constraints=["twice == 2 * bill"])
    for row in (None, table.iloc[[3]]):
        assert {r.features for r in explainer.reasons(row)} == {("bill",), ("twice",)}
    assert set(explainer.relevance(row).values()) == {"relevant"}
    (condition,) = explainer.sufficient(row, exclude=["bill"]).conditions
    assert condition.holds(122.0)
    assert not condition.holds(123.0)
    with pytest.raises(suffice.NoReasonError, match="obey these constraints"):
        explainer.contrastive(row, exclude=["twice"])


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_bound_on_trees_holds_and_its_row_can_occur(setting):
    world = world_of("forest", setting, 0)
    context, rng = world.explainer._context, world.rng
    oracle, rows = context.engine.oracle(context.domain, Deadline()), context.data
    scores = context.form.on_inputs.scores(context.schema.model_rows(rows))
    for at in world.some(8):
        fixed = frozenset(f for f in context.features.all if rng.random() < 0.4)
        box, weights = context.domain.fixing(rows[at], fixed), rng.normal(size=scores.shape[1])
        upper, row = oracle.bound(box, weights, rng.choice(rows), Deadline())
        kept = inside(box, rows)
        assert (scores[kept] @ weights <= upper).all()
        assert np.isclose(rows[kept], row, 0, 0, equal_nan=True).all(axis=1).any()
        point = context.domain.fixing(rows[at], context.features.all)
        upper = oracle.bound(point, weights, rows[0], Deadline()).upper
        assert upper == pytest.approx(scores[at] @ weights, abs=1e-6)


def test_a_tied_feature_without_weight_is_dropped_from_a_global_reason():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((200, 4)), columns=["a", "b", "c", "unread"])
    table["unread"] *= table.a
    model = LogisticRegression().fit(table, table.a + table.b > 2 * table.c)
    model.coef_[0, -1] = 0.0
    reason = suffice.Explainer(model, table, constraints=["unread <= a"]).sufficient()
    assert (reason.features, reason.undecided) == (("a", "b", "c"), ())
    assert suffice.verify(reason, model, table).ok
