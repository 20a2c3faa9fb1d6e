import math

import numpy as np
import pytest

from uq_cli.stats.alarm import first_alarm


def alarm_by_definition(mistakes, risk):
    bets = [min(b / (1 - risk), 0.75 / risk) for b in (0.5, 1, 2, 4, 8, 16, 32)]
    wealth = [0.0] * len(bets)
    for n, block in enumerate(mistakes.reshape(-1, 25, 10), 1):
        gains = [math.prod(1 + b * (run.mean() - risk) for run in block) for b in bets]
        wealth = [(a + 1 / (n * (n + 1))) * gain for a, gain in zip(wealth, gains, strict=True)]
        if np.mean(wealth) + 1 / (n + 1) >= 20:
            return 250 * n
    return None


@pytest.mark.parametrize("risk", [0.02, 0.2])
@pytest.mark.parametrize("factor", [0.5, 1.5, 4])
def test_the_alarm_follows_its_definition(rng, risk, factor):
    mistakes = rng.random(3000) < np.repeat([risk, factor * risk], [300, 2700])
    assert first_alarm(mistakes, risk) == (alarm_by_definition(mistakes, risk), 0)


def test_an_unfinished_block_rings_only_if_it_would_whatever_labels_come():
    mistakes = np.arange(100) % 2 == 0
    assert first_alarm(mistakes, 0.05) == (100, 0)
    assert first_alarm(mistakes, 0.05, may_come=1000) == (None, 100)
    assert first_alarm(mistakes[:0], 0.05) == (None, 0)


def test_a_block_ends_where_the_window_changes():
    windows = np.repeat(range(4), [200, 200, 300, 50])
    assert first_alarm(np.arange(750) >= 400, 0.05, windows=windows)[0] == 700
    assert first_alarm(np.arange(750) < 400, 0.05, windows=windows)[0] == 400


def rings_on_some_night(mistakes, day):
    """Each day its mistakes are labelled first. The job looks halfway through, and at the end."""
    windows = np.arange(len(mistakes)) // day
    arrival = np.lexsort((~mistakes, windows))
    for seen in range(day // 2, len(mistakes) + 1, day // 2):
        rows, order = np.unique(arrival[:seen], return_inverse=True)
        if first_alarm(mistakes[rows], 0.05, order, windows[:seen], -seen % day)[0]:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["independent", "bursts", "solid bursts"])
@pytest.mark.parametrize(("risk", "least", "most"), [(0.03, 0, 15), (0.05, 0, 15), (0.1, 285, 300)])
def test_a_promise_of_five_percent_over_twelve_nights(rng, pattern, risk, least, most):
    def stream():
        chances = {
            "independent": np.full(600, risk),
            "bursts": rng.beta(4 * risk, 4 * (1 - risk), 600),
            "solid bursts": rng.random(600) < risk,
        }
        # Bursts last ten rows, and start anywhere.
        return np.roll(rng.random(6000) < chances[pattern].repeat(10), rng.integers(10))

    rung = sum(rings_on_some_night(stream(), 500) for _ in range(300))
    print(f"{pattern}, risk {risk}: {rung} of 300")
    assert least <= rung <= most
