"""Completes a list of the likeliest classes: one that is not listed is unlikely, not impossible."""

import numpy as np

from uq_cli.backend import HostArray

ROUNDING = 0.02  # How far from 1 probabilities in 16 bits may sum.
LEAST_MASS = 1e-12  # Taken to be unlisted, when the listed probabilities round to a sum of 1.


def completed(
    probs: HostArray, unlisted: HostArray, least: HostArray, mass: HostArray
) -> HostArray:
    """Rows that sum to 1, in which the `unlisted` classes share the mass that was not listed.

    None gets more than `least`, the smallest listed probability, or it would have been listed.
    `probs` and `unlisted` are (rows, classes); `least` and the listed `mass` are (rows,).
    """
    share = np.maximum(1 - mass, LEAST_MASS) / np.maximum(unlisted.sum(axis=1), 1)
    probs = np.where(unlisted, np.minimum(least, share)[:, None], probs)
    return np.asarray(probs / probs.sum(axis=1, keepdims=True))


def censored_note(censored: int, total: int, setting: str) -> str:
    return (
        f"{censored:,} of {total:,} replies leave a class unlisted, which gets a share of "
        f"the unlisted probability. A higher {setting} makes these exact."
    )
