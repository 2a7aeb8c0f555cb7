"""Which tests `make quick`, `make test` and `make test-slow` run. CI runs them all.

A test that is slow as a whole has the mark `slow`. One that is slow by its many cases is listed
here. `pytest --durations=30` shows the candidates.
"""

from collections import Counter

import pytest

QUICK_STEP = 10
"""`make quick` runs every tenth test of each file, leaving out the slow ones."""

STEPS = {
    "checker/test_bands.py": {"test_just_the_bands_within_reach_are_confirmed": 3},
    "checker/test_constraints.py": {"test_claims_on_a_row_match_brute_force": 4},
    "checker/test_mutations.py": {"test_a_changed_reason_is_verified_only_if_it_is_true": 3},
    "checker/test_numbers.py": {"test_costs_of_any_size_give_and_confirm_only_the_true_minimum": 4},
    "checker/test_plans.py": {
        "test_an_answer_holds_without_a_restriction_only_if_brute_force_agrees": 4,
        "test_no_plan_can_be_dropped_from_a_list": 2,
        "test_true_answers_verify": 3,
    },
    "checker/test_title_claims.py": {
        "test_a_title_that_reads_as_another_passes_only_beside_the_real_name": 3
    },
    "cli/test_inputs.py": {
        "test_absurd_numbers_are_no_fault": 3,
        "test_absurd_settings_are_refused_at_once": 2,
    },
    "context/test_dates.py": {"test_a_plan_moves_to_the_first_day_that_works": 4},
    "distributions/test_adding.py": {"test_reasons_are_true_and_verify": 3},
    "engines/composite/test_questions.py": {"test_reasons_hold_and_are_least": 2},
    "engines/constraints/test_questions.py": {
        "test_global_questions_of_trees_need_no_enumeration": 2,
        "test_reasons_are_those_of_brute_force": 2,
        "test_recourse_is_that_of_brute_force": 2,
    },
    "engines/networks/test_find.py": {"test_finite_boxes_agree_with_enumeration": 2},
    "engines/test_bands.py": {"test_local_reasons_match_brute_force": 3},
    "files/test_skops.py": {"test_boosters": 3},
    "files/test_stacked.py": {"test_every_row_and_column_comes_back": 2},
    "questions/test_costs.py": {"test_labels_bounds_and_lists_agree_with_exact_totals": 3},
    "questions/test_dependence.py": {"test_gaps_of_trees_are_those_of_brute_force": 2},
    "questions/test_mixed_columns.py": {"test_every_answer_prints_saves_and_verifies": 4},
    "questions/test_steps.py": {"test_a_plan_is_the_nearest_on_the_steps": 4},
    "questions/test_within.py": {"test_exact_answers_are_those_of_brute_force": 2},
    "readers/pipelines/test_pullback.py": {"test_a_fitted_tree_is_lowered_exactly": 2},
    "readers/pipelines/test_transforms.py": {
        "test_feeds_equal_the_transform_on_accepted_values": 2
    },
    "readers/test_scikit_trees.py": {"test_trees_forests_and_committees": 2},
    "released/test_released.py": {
        "test_batch_files_resume": 2,
        "test_saved_reasons_open_whole_and_verify": 2,
    },
    "search/hitting/test_families.py": {"test_lists_and_counts_match_exhaustion": 2},
    "service/test_responses.py": {"test_every_response_is_as_described": 4},
    "values/test_means.py": {"test_values_codes_and_probability_are_as_defined": 2},
    "values/test_sampling.py": {"test_compiled_trials_equal_the_models_own_predictions": 3},
}
"""`make test` runs the first case of these and every so many after it. The others are slow."""


def mark_slow(items):
    seen = Counter()
    for item in items:
        file = item.nodeid.partition("::")[0].removeprefix("tests/")
        step = STEPS.get(file, {}).get(item.originalname, 1)
        if seen[file, item.originalname] % step:
            item.add_marker(pytest.mark.slow)
        seen[file, item.originalname] += 1


def mark_quick(items):
    """Counts from the end of a file, since most open with their longest test."""
    seen = Counter()
    for item in reversed(items):
        if not item.get_closest_marker("slow"):
            if seen[item.path] % QUICK_STEP == 0:
                item.add_marker(pytest.mark.quick)
            seen[item.path] += 1
