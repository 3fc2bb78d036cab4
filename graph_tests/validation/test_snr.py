"""The signal-to-noise ratio of arrays, whole and by channel."""

import numpy as np
import pytest

from tfops.compare import snr

RANDOM = np.random.default_rng(0)
SIGNAL, NOISE = RANDOM.normal(size=(2, 200, 30)).astype(np.float32)


def problem(*pairs):
    mismatch = snr.measure("y", pairs, 12)[1]
    return mismatch and mismatch.message


def test_what_a_constant_could_give_is_no_signal():
    offsets = np.linspace(-50, 50, 30, dtype=np.float32)
    right, samples = SIGNAL + offsets, list((SIGNAL + offsets)[:, None])
    constant = np.broadcast_to(right.mean(0), right.shape)
    assert snr.measure("y", [(right, constant)], 6, pool=snr.Pool(samples))[0].decibels == pytest.approx(0, abs=1e-3)
    assert snr.measure("y", [(right, right + NOISE / 10)], 6, pool=snr.Pool(samples))[0].decibels == pytest.approx(
        20, abs=0.2
    )


def test_samples_of_different_lengths_are_compared_where_they_overlap():
    samples = [row[None, : 10 + n] + np.arange(10 + n) * 100 for n, row in enumerate(SIGNAL[:20])]
    ratio, mismatch = snr.measure("y", [(x, x + 1) for x in samples], 6, pool=snr.Pool(samples))
    assert ratio.decibels == pytest.approx(0, abs=1)
    assert mismatch


@pytest.mark.parametrize(("changed", "passes"), [(2, True), (10, False)])
def test_labels_are_measured_against_those_that_are_not_the_usual_one(changed, passes):
    right = np.int64(np.arange(100) < 10)
    actual = np.where(np.arange(100) < changed, 0, right)
    assert (snr.measure("y", [(right, actual)], 6, "labels", snr.Pool(list(right[:, None])))[1] is None) == passes


def test_the_ratio_is_pooled_over_calls():
    pairs = [(np.float32([3, 0]), np.float32([3, 0.1])), (np.float32([4]), np.float32([4.2]))]
    assert snr.measure("y", pairs, 12)[0].decibels == pytest.approx(10 * np.log10(25 / 0.05), abs=1e-3)


@pytest.mark.parametrize("kept", [1, 15, 29])
def test_small_channels_that_are_lost_are_named_however_many_they_are(kept):
    is_large = np.arange(30) < kept
    expected = SIGNAL * np.where(is_large, 1, 1e-3)
    assert f" {kept}" in problem((expected, expected * is_large))
    in_images = [np.stack([x, x], -1) for x in (expected, expected * is_large)]
    assert "of axis 1" in problem(in_images)


def test_a_somewhat_weak_channel_may_have_the_usual_noise_but_no_more():
    expected = SIGNAL * np.where(np.arange(30) == 7, 0.15, 1)
    assert problem((expected, expected + 0.1 * NOISE)) is None
    assert "channel 7 " in problem((expected, expected + NOISE * np.where(np.arange(30) == 7, 0.1, 0.01)))


def test_a_dead_feature_may_become_zero():
    assert problem((SIGNAL * np.where(np.arange(30) == 7, 1e-8, 1), SIGNAL * (np.arange(30) != 7))) is None


def test_a_class_that_is_often_likely_is_judged():
    expected = np.eye(40, dtype=np.float32)[np.arange(400) % 40]
    assert "channel 3 " in problem((expected, expected * (np.arange(40) != 3)))


def test_a_masks_fill_is_no_signal():
    expected, actual = (np.where(np.arange(30) < 5, np.float32(-1e9), x) for x in (SIGNAL, NOISE))
    assert "needed 12" in problem((expected, actual))
    assert problem((expected, expected * 1.01)) is None


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_must_be_so_on_both_sides(value):
    spoiled = np.where(SIGNAL[0, 0] == SIGNAL, value, SIGNAL)
    assert problem((spoiled, spoiled)) is None
    assert problem((SIGNAL, spoiled))
    assert problem((spoiled, SIGNAL))
