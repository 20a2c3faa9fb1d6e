import numpy as np
import pytest


@pytest.fixture
def draw(rng):
    """Calibrated logits of this shape, with their labels."""

    def draw(*shape, scale=4):
        logits = scale * rng.normal(size=shape)
        return {"logits": logits, "labels": (logits + rng.gumbel(size=shape)).argmax(-1)}

    return draw


@pytest.fixture
def assert_same():
    """That `decide` gave what `apply` gave."""

    def check(decision, applied):
        np.testing.assert_array_equal(decision.accept, applied["decision"] == "accept")
        np.testing.assert_allclose(decision.score, applied["score"], rtol=1e-12)
        for name in {"prediction", "reason", "set"} & applied.keys():
            if getattr(decision, name) is not None:
                np.testing.assert_array_equal(getattr(decision, name), applied[name])
        assert (decision.set is None) == ("set" not in applied)

    return check
