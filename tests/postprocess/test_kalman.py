import numpy as np
import pytest

from posefeed.postprocess.kalman import UNKNOWN, UNKNOWN_VELOCITY, fit_agility, fit_jitter, smooth


def as_places(points):
    return points[..., 0] + 1j * points[..., 1]


@pytest.mark.parametrize("first", [0, 3])
def test_it_equals_pykalman_with_gaps_uneven_times_and_changing_noise(first):
    from pykalman import KalmanFilter

    random, count = np.random.default_rng(0), 60
    times, points = random.uniform(0.5, 2, count).cumsum(), random.normal(0, 3, (count, 2)).cumsum(axis=0) + 100
    noise, agility = random.uniform(0.5, 9, count), random.uniform(0.01, 4, count)
    unseen = np.isin(np.arange(count), [*range(first), 7, 20, 21, 22, 23, 58, 59])
    places, variances = smooth(*(each[..., None] for each in (points, np.where(unseen, np.inf, noise), agility, times)))

    steps = np.diff(times)
    for axis in range(2):
        oracle = KalmanFilter(
            transition_matrices=[[[1, t], [0, 1]] for t in steps],
            transition_covariance=[
                q * np.array([[t**3 / 3, t**2 / 2], [t**2 / 2, t]]) for t, q in zip(steps, agility[1:], strict=True)
            ],
            observation_matrices=[[1, 0]],
            observation_covariance=noise[:, None, None],
            initial_state_mean=[points[first, axis], 0],
            initial_state_covariance=np.diag([UNKNOWN, UNKNOWN_VELOCITY]),
        )
        means, covariances = oracle.smooth(np.ma.array(points[:, axis], mask=unseen)[:, None])
        np.testing.assert_allclose(places[:, axis, 0], means[:, 0], atol=1e-5)
        np.testing.assert_allclose(variances[:, 0], covariances[:, 0, 0], rtol=1e-5)


def test_the_jitter_is_found_whatever_the_confidence_and_the_movement():
    random, times = np.random.default_rng(0), np.arange(4000)
    confidence, deviations = random.uniform(0.2, 1, (4000, 2)), np.array([0.5, 3])
    jitter = as_places(random.normal(size=(4000, 2, 2))) * deviations / np.sqrt(confidence)
    places = 100 * np.exp(1j * times / 20)[:, None] + jitter
    places[::50] = np.nan
    np.testing.assert_allclose(np.sqrt(fit_jitter(places, confidence)), deviations, rtol=0.06)


@pytest.mark.parametrize("agility", [0.1, 30])
def test_the_agility_is_found(agility):
    random = np.random.default_rng(0)
    places = random.normal(0, agility**0.5, (600, 2, 1)).cumsum(0).cumsum(0) + random.normal(size=(600, 2, 1))
    found = fit_agility(places, np.ones((600, 1)), np.ones(1), np.arange(600.0)[:, None])
    assert agility / 3 < np.median(found) < 3 * agility


def test_the_agility_is_finite_for_exact_sightings_between_gaps_of_any_length():
    random = np.random.default_rng(0)
    times = (10 ** random.uniform(0, 5, (200, 50))).cumsum(axis=0)
    noise = np.where(random.random(times.shape) < np.linspace(0, 1, 50), 0.05**2, np.inf)
    assert np.isfinite(fit_agility(random.normal(4000, 1, (200, 2, 50)), noise, np.full(50, 0.05**2), times)).all()
