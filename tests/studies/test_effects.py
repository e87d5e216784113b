"""Coverage of the effects' confidence intervals, and the selection of ablation variants."""

import numpy as np
import pytest
from scipy import stats

from sessionrank.studies.ablation.variants import BASELINE, Variant, build_combinations, propose_variant
from sessionrank.studies.effects import Effect, estimate_effects


def simulate_ranks(rng, gains, seed_std, seed_count=3, session_count=400):
    """Return ranks [1 + variants, seeds, sessions] of 1 or 0 (a miss), so MRR is a known probability."""
    run_count = 1 + len(gains)
    seed_noise = seed_std * rng.normal(size=(run_count, seed_count, 1))
    hit_probability = 0.4 + np.array([0, *gains])[:, None, None] + seed_noise
    uniform = rng.random(session_count)
    for shape in ((run_count, 1, session_count), (run_count, seed_count, session_count)):
        uniform = np.where(rng.random(shape) < 0.1, rng.random(shape), uniform)
    return (uniform < hit_probability).astype(np.uint8)


def test_zero_seed_variance_gives_paired_t_interval():
    baseline, variant = np.random.default_rng(0).integers(20, size=(2, 300))
    (effect,) = estimate_effects(np.tile(baseline, (3, 1)), [np.tile(variant, (3, 1))], comparison_count=10)
    reciprocal_ranks = [np.where(ranks > 0, 1 / np.maximum(ranks, 1), 0) for ranks in (variant, baseline)]
    expected = stats.ttest_rel(*reciprocal_ranks).confidence_interval(1 - 0.05 / 10)
    assert (effect.low, effect.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed_std", [0, 0.01, 0.05])
@pytest.mark.parametrize(("variant_count", "seed_count"), [(1, 5), (20, 3)])
def test_simultaneous_coverage_and_calibrated_error(seed_std, variant_count, seed_count):
    rng, gains = np.random.default_rng(0), np.linspace(0, 0.05, variant_count)
    miss_count, first_effects = 0, []
    for _ in range(300):
        baseline, *variants = simulate_ranks(rng, gains, seed_std, seed_count)
        effects = estimate_effects(baseline, variants, variant_count)
        first_effects.append(effects[0])
        miss_count += any(
            not effect.low <= gain <= effect.high for effect, gain in zip(effects, gains, strict=True)
        )
    assert miss_count <= 0.075 * 300  # 5%, plus two standard errors of this count
    estimated_error = np.mean([effect.error for effect in first_effects])
    assert 0.85 < estimated_error / np.std([effect.gain for effect in first_effects]) < 1.3


@pytest.mark.parametrize("noisy_variant_count", [4, 12])
def test_high_variance_variants_keep_false_positive_rate(noisy_variant_count):
    rng, false_positive_count = np.random.default_rng(0), 0
    seed_std = np.where(np.arange(61) > 60 - noisy_variant_count, 0.08, 0.003)[:, None, None]
    for _ in range(200):
        baseline, *variants = simulate_ranks(rng, np.zeros(60), seed_std)
        false_positive_count += any(effect.sign for effect in estimate_effects(baseline, variants, 60))
    assert false_positive_count <= 0.08 * 200


def test_identical_ranks_are_inconclusive():
    ranks = np.random.default_rng(0).integers(20, size=(2, 50))
    assert estimate_effects(ranks, [ranks]) == [Effect(0, 0, 0, 0)]
    assert Effect(0, 0, 0, 0).sign == 0


def build_effects(**gains):
    return {Variant(tuple(name)): Effect(gain, gain - 3, gain + 3, 1) for name, gain in gains.items()}


def list_combination_names(effects, max_count):
    return ["".join(variant.leave_out) for variant in build_combinations(effects, max_count)]


def test_combinations_use_categories_with_positive_gain():
    assert list_combination_names(build_effects(a=1, b=-5, c=3, d=2), 8) == ["cd", "cda", "ca", "da"]
    assert (
        list_combination_names(build_effects(a=1, b=-5), 8)
        == list_combination_names(build_effects(a=1, b=5), 0)
        == []
    )
    variants = build_combinations(build_effects(**{chr(100 + index): 50 - index for index in range(40)}), 8)
    assert [len(variant.leave_out) for variant in variants] == [2, 3, 5, 7, 11, 17, 26, 40]


def test_proposal_follows_one_standard_error_rule():
    assert propose_variant(build_effects(a=9, b=2, ab=9.5, abc=9.9)) == Variant(("a",))
    assert propose_variant(build_effects(a=9, b=2, ab=11)) == Variant(("a", "b"))
    assert propose_variant(build_effects(a=-0.1, b=-4)) == BASELINE
    derived = {Variant(derived=("age",)): Effect(2, -1, 5, 1)}
    assert propose_variant(build_effects(a=9) | derived) == Variant(("a",), ("age",))
    current = Variant(("b", "c"), ("age",))
    assert propose_variant(build_effects(a=9, b=-4, c=-1), current) == Variant(("c", "a"), ("age",))
