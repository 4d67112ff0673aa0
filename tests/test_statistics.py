import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxskills import statistics
from jaxskills.statistics import Curves
from jaxskills.studies.planning import evaluation_steps

STEPS = np.array([10, 20, 30, 40, 50, 100])


def curves(*seeds):
    """From a string of solved flags for each task of each seed."""
    solved = np.array([[[flag == "1" for flag in task] for task in seed] for seed in seeds])
    return Curves(
        STEPS, np.broadcast_to(STEPS // 2, solved.shape), solved * 1.0, 9 - solved, solved
    )


def test_iqm():
    assert statistics.iqm([0, 1, 2, 3, 4, 5, 6, 1000]) == 3.5


def test_steps_to_solve_needs_three_in_a_row():
    steps, solved = statistics.steps_to_solve(curves(["111000", "110111", "101011", "000000"]))
    assert steps.tolist() == [[10, 40, 100, 100]]
    assert solved.tolist() == [[True, True, False, False]]


def test_a_summary_by_hand():
    flat, quick = curves(["000111"], ["000000"]), curves(["111111"], ["011111"])
    row = statistics.summarise(quick, flat)
    assert (row["steps_to_solve"], row["decisions_to_solve"], row["share_solved"]) == (15, 7.5, 1)
    assert (row["final_return"], row["final_length"]) == (1, 8)
    assert row["area_under_curve"] == pytest.approx(0.95)
    assert row["speedup"] == pytest.approx(70 / 15)
    # Seeds are resampled in pairs, so the extremes are the two seeds' own ratios.
    assert row["speedup_interval"] == [4, 5]
    assert row["speedup_is_lower_bound"]
    assert not statistics.summarise(flat, quick)["speedup_is_lower_bound"]


def test_discovery_pays_back_by_the_mean_saving():
    flat, quick = curves(["000111"], ["000000"]), curves(["111111"], ["011111"])
    tasks = [statistics.summarise(quick, flat, x)["tasks_to_pay_back"] for x in (110, 111)]
    assert tasks == [2, 3]  # each saves 70 - 15 steps
    assert statistics.summarise(flat, quick, 110)["tasks_to_pay_back"] is None
    assert "discovery_steps" not in statistics.summarise(quick, flat)


def test_one_seed_has_no_interval():
    assert statistics.summarise(curves(["111111"]), None)["steps_to_solve_interval"] is None


@given(st.integers(20, 10**9))
def test_evaluations_are_at_most_a_tenth_apart(budget):
    steps = evaluation_steps(budget).astype(int)
    assert steps[-1] == budget
    assert ((np.diff(steps) > 0) & (10 * np.diff(steps) <= steps[:-1])).all()


def test_the_probability_of_beating_by_hand():
    # In the first stratum 2.5 of 4 pairs are won, and in the second none.
    assert statistics.probability_of_beating([[1, 0], [3, 0]], [[1, 5], [2, 5]]) == 2.5 / 8


def test_the_mean_of_the_best_80_percent_drops_six_of_thirty():
    assert statistics.mean_of_best_80_percent(np.arange(30.0)[::-1]) == np.mean(range(6, 30))


def test_a_stratified_bootstrap_never_mixes_strata():
    assert statistics.stratified_interval(np.tile([0.0, 10], (6, 1))).tolist() == [5, 5]
    scores = np.random.default_rng(0).normal([0, 100], 1, (200, 2))
    low, high = statistics.stratified_interval(scores, np.mean)
    assert high - low == pytest.approx(2 * 1.96 / 20, rel=0.15)
