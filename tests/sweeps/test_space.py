"""Reading sweeps, and proposing trials. Nothing here trains."""

import math
from collections import Counter
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from novadist.encoders.options import NAMES
from novadist.errors import NovadistError
from novadist.sweeps.experiment import Asha
from novadist.sweeps.sweep import load_sweep
from novadist.sweeps.trial import Trial, ranked


def sweep_of(tmp_path, text, *overrides):
    (tmp_path / "sweep.yaml").write_text(text)
    return load_sweep(str(tmp_path / "sweep.yaml"), overrides)


def proposals(sweep, score=lambda values: 0.0):
    trials = []
    for number in range(sweep.count):
        values = sweep.next_values(trials)
        trials.append(Trial(number=number, values=values, state="finished", score=score(values)))
    return [trial.values for trial in trials]


def test_the_default_space_is_the_papers_three_settings_on_its_four_encoders():
    sweep = load_sweep()
    assert list(sweep.space) == ["encoder.name", "model.curvature", "adapt.epsilon", "model.codebook_size"]
    assert Counter(NAMES[values["encoder.name"]] for values in proposals(sweep)) == dict.fromkeys(
        ["alkiskoudounas/voc2vec", "microsoft/wavlm-base-plus", "facebook/wav2vec2-base", "facebook/mms-1b"], 27
    )
    assert "encoder.name" not in load_sweep("quick").space


def test_a_training_recipe_is_swept_over_the_default_space():
    sweep = load_sweep("paper")
    assert (sweep.space, sweep.base.adapt.method) == (load_sweep().space, "nova")


def test_an_override_pins_a_swept_key_and_a_space_override_adds_one():
    sweep = load_sweep(None, ["encoder.name=whisper-tiny", "model.curvature=3", "space.seed=[4, 5]"])
    configs = [sweep.config(values) for values in proposals(sweep)]
    assert Counter((c.encoder.name, c.model.curvature, c.seed) for c in configs) == {
        ("whisper-tiny", 3.0, 4): 9,
        ("whisper-tiny", 3.0, 5): 9,
    }


def test_a_grid_has_each_combination_once_with_typed_values(tmp_path):
    text = "space:\n  model:\n    lens: [yes, no]\n  train.learning_rate: [3e-5, 1e-3]\n  encoder.layers: [[1, 2], 0.5]"
    found = [tuple(values.values()) for values in proposals(sweep_of(tmp_path, text))]
    assert sorted(found) == sorted(product([True, False], [3e-5, 1e-3], [[1, 2], [0.5]]))


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_draws_never_repeat_and_end_with_the_space(tmp_path, search):
    text = f"sweep.search: {search}\nspace:\n  model.width: {{low: 2, high: 6}}\n  encoder.layers: [[1], [1, 2]]"
    found = [tuple(values.values()) for values in proposals(sweep_of(tmp_path, text))]
    assert sorted(found) == sorted(product(range(2, 7), [[1], [1, 2]]))


def test_optuna_closes_in_on_the_best_value_and_random_search_does_not(tmp_path):
    def distance(values):
        return abs(math.log10(values["model.curvature"]) - 1)

    def late_distance(search):
        text = "sweep.trials: 40\nspace:\n  model.curvature: {low: 1e-4, high: 100, log: true}"
        found = proposals(sweep_of(tmp_path, text, f"sweep.search={search}"), lambda values: -distance(values))
        assert all(1e-4 <= values["model.curvature"] <= 100 for values in found)
        return sum(map(distance, found[20:])) / 20

    assert late_distance("optuna") < 0.5 * late_distance("random")


def test_draws_depend_on_the_seed_and_the_scores_but_not_on_labels(tmp_path):
    text = "sweep.search: optuna\nspace:\n  adapt.epsilon: {low: 0.01, high: 1}"
    earlier = [
        Trial(number=n, values={"adapt.epsilon": 0.05 * (n + 1)}, state="finished", score=n, labelled={"ua": n})
        for n in range(12)
    ]
    drawn = sweep_of(tmp_path, text).next_values(earlier)

    def after(field, value, *overrides):
        return sweep_of(tmp_path, text, *overrides).next_values(
            [t.model_copy(update={field: value(t)}) for t in earlier]
        )

    assert after("labelled", lambda trial: {"ua": -trial.number}) == drawn
    assert after("score", lambda trial: -trial.number) != drawn
    assert after("score", lambda trial: trial.number, "seed=1") != drawn


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed: 1", "has no space"),
        ("space: [1, 2]", "`space` must hold"),
        ("space:\n  model.curvatur: [1, 2]", "Did you mean model.curvature"),
        ("space:\n  model.curvature: [1, -2]", "model.curvature=-2"),
        ("space:\n  model.curvature: [1, 1.0]", "one value twice"),
        ("space:\n  model.curvature: []", "0 choices"),
        ("space:\n  model.curvature: {low: 1, high: 2}", "sweep.search=random"),
        ("space:\n  model.curvature: {min: 1, max: 2}", "must be like"),
        ("space:\n  model.curvature: {low: 2, high: 1}", "low must be below high"),
        ("space:\n  model.lens: {low: 0, high: 1}", "not a number"),
        ("space:\n  model.width: {low: 2.5, high: 9}", "model.width=2.5"),
        ("space:\n  data.target: [a, b]", "cannot be swept"),
        ("seed: 1\nspace:\n  seed: [1, 2]", "both given one value and swept"),
        ("space.seed: [1]\nspace:\n  seed: [1, 2]", "given twice"),
        ("sweep.serch: grid\nspace:\n  seed: [1, 2]", "sweep.serch"),
        ("sweep: {search: random, trials: 9999}\nspace:\n  adapt.epsilon: {low: 1, high: 2}", "the most is 2,000"),
        ("space:\n" + "".join(f"  model.{k}: {list(range(2, 99))}\n" for k in ("width", "bottleneck")), "9,409 trials"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, complaint):
    with pytest.raises(NovadistError, match=complaint):
        sweep_of(tmp_path, text)


@settings(max_examples=200)
@given(st.integers(1, 10**6), st.integers(2, 10), st.integers(0, 8))
def test_rungs_fall_at_the_same_shares_of_any_schedule(steps, reduction, rungs):
    checks = Asha(reduction, rungs).rung_at_step(steps)
    assert all(0 < step < steps and abs(step - steps * rung / reduction**rungs) < 1 for step, rung in checks.items())
    if steps >= reduction**rungs:
        assert list(checks.values()) == [reduction**k for k in range(rungs)]
        assert all(step <= steps / reduction for step in checks)


@given(st.integers(2, 10), st.lists(st.sampled_from([0.0, 0.5]) | st.floats(-1, 1), max_size=20))
def test_asha_decides_as_tunes_scheduler_does(reduction, scores):
    from ray.tune.schedulers import ASHAScheduler

    oracle = ASHAScheduler("rung", "score", "max", max_t=reduction**2, reduction_factor=reduction)
    for number, score in enumerate(scores):
        trial = SimpleNamespace(trial_id=number)
        oracle.on_trial_add(None, trial)
        expected = oracle.on_trial_result(None, trial, {"rung": 1, "score": score}) == oracle.CONTINUE
        assert Asha(reduction, 2).passes(score, scores[:number]) == expected


def test_finished_trials_rank_by_label_free_score_and_above_all_others():
    trials = [
        Trial(number=0, values={}, state="failed"),
        Trial(number=1, values={}, state="stopped", score=0.99, checks={1: 0.99}),
        Trial(number=2, values={}, state="stopped", score=0.2, checks={1: 0.1, 3: 0.2}),
        Trial(number=3, values={}, state="finished", score=-0.5, labelled={"ua": 1.0}),
        Trial(number=4, values={}, state="finished", score=0.0, labelled={"ua": 0.0}),
    ]
    assert [trial.number for trial in ranked(trials)] == [4, 3, 2, 1, 0]
