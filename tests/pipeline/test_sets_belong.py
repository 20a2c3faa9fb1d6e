"""Sets that are not one model's, or were not saved in one way, are refused."""

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli import UqError

RNG = np.random.default_rng(0)
ID, OOD = (scale * RNG.normal(size=(300, 4)) + RNG.normal(size=(3, 300, 4)) for scale in (4, 2))
NORMALISED = log_softmax(OOD, axis=-1)


def auroc(score, id, ood):
    return pytest.approx(roc_auc_score(np.arange(600) >= 300, np.r_[score(id), score(ood)]))


def of_mean(logits):
    return entropy(softmax(logits, axis=-1).mean(0), axis=1)


def found(id, ood, measure="entropy", **options):
    report = uq_cli.evaluate(id, {"far": ood}, measure=measure, **options)
    return report.value(measure, "auroc", "far")


@pytest.mark.parametrize(("ours", "theirs"), [(2, 3), (3, 2), (1, 3)])
def test_other_members(ours, theirs):
    fewest = min(ours, theirs)
    with pytest.raises(UqError, match=f"--members {fewest}.*--allow different-sets"):
        found(ID[:ours], OOD[:theirs])
    assert found(ID[:ours], OOD[:theirs], members=fewest) == auroc(
        of_mean, ID[:fewest], OOD[:fewest]
    )


def test_other_class_names():
    id, ood = {"logits": ID, "class_names": [*"abcd"]}, {"logits": OOD, "class_names": [*"wxyz"]}
    with pytest.raises(UqError, match=r"--class-names.*--allow different-sets"):
        found(id, ood)
    assert found(id, ood, class_names="a,b,c,d") == auroc(of_mean, ID, OOD)
    assert uq_cli.evaluate(id, ood, allow="different-sets").allowed == ("different-sets",)


def test_another_prior():
    ours, theirs = np.exp(ID[0]), np.exp(OOD[0])
    id, ood = {"evidence": ours, "prior": 1.0}, {"evidence": theirs, "prior": 5.0}
    with pytest.raises(UqError, match=r"--prior.*--allow different-sets"):
        found(id, ood, "vacuity")
    assert found(id, ood, "vacuity", prior=1) == auroc(lambda e: -e.sum(1), ours, theirs)


def test_a_shuffled_member_of_an_ood_set():
    shuffled = np.stack([OOD[0], OOD[1, ::-1], np.roll(OOD[2], 7, axis=0)])
    with pytest.raises(UqError, match="--allow shuffled-members"):
        found(ID, shuffled)
    assert found(ID, shuffled, allow="shuffled-members") == auroc(of_mean, ID, shuffled)


def test_sound_members_may_agree_only_by_chance_on_ood_rows():
    turned = np.stack([np.roll(OOD[member], member, axis=1) for member in range(3)])
    assert found(ID, turned) == auroc(of_mean, ID, turned)
    skewed = np.exp(turned / 3)  # As a classifier's logits are, unlike random numbers.
    scores = uq_cli.score({"logits": skewed}, measure="entropy")
    assert scores["entropy"] == pytest.approx(of_mean(skewed))


@pytest.mark.parametrize("sets", [("raw", "normalised"), ("normalised", "raw")])
def test_log_probabilities_have_no_energy(uq, save, sets):
    save("raw.npz", logits=ID)
    save("normalised.npz", logits=NORMALISED)
    command = ("eval", "--id", sets[0], "--ood", sets[1])
    result = uq(*command, "--measure", "all", "--format", "csv", "--strict")
    assert "pnorm_logit" in result.stdout
    assert not any(name in result.stdout for name in ("energy", "max_logit"))
    assert "normalised.npz holds log-probabilities" in " ".join(result.stderr.split())
    for asked in (("--measure", "mls"), ("--require", f"{sets[1]}/energy/auroc>=0.5")):
        assert "needs raw logits" in " ".join(uq(*command, *asked, code=2).stderr.split())


def test_the_advice_on_log_probabilities():
    assert found(ID, NORMALISED) == auroc(of_mean, ID, OOD)
    assert found(ID, OOD, "energy") == auroc(lambda z: -logsumexp(z.mean(0), axis=1), ID, OOD)


def test_log_probabilities_under_their_own_key():
    report = uq_cli.evaluate(ID, {"far": {"log_probs": NORMALISED}}, measure="all")
    assert report.value("log_bayes_2", "auroc", "far") == auroc(of_mean, ID, OOD)
    assert not {"energy_of_mean", "max_logit"} & {result.measure for result in report.table}
    assert report.value("pnorm_logit", "auroc", "far") == pytest.approx(
        found(ID, OOD, "pnorm_logit")
    )


def test_one_member_or_shard_of_log_probabilities_has_no_energy():
    member = np.concatenate([OOD[:2], NORMALISED[2:]])
    shard = np.concatenate([OOD[:, :200], NORMALISED[:, 200:]], axis=1)
    for logits in (member, shard):
        with pytest.raises(UqError, match="needs raw logits"):
            uq_cli.score({"logits": logits}, measure="energy")
        assert "max_logit" not in uq_cli.score({"logits": logits}, measure="all")


def test_raw_logits_may_have_a_class_that_is_always_0():
    logits = np.c_[np.zeros(300), 5 * ID[0, :, :2] - 20]
    assert uq_cli.score(logits, measure="energy")["energy"] == pytest.approx(-logsumexp(logits, 1))


def test_a_policy_on_energy_takes_no_log_probabilities():
    policy = uq_cli.calibrate(ID, accept_id=0.9, measure="energy")
    with pytest.raises(UqError, match="needs raw logits"):
        uq_cli.apply(policy, NORMALISED)
    with pytest.raises(UqError, match="needs raw logits"):
        uq_cli.calibrate(NORMALISED, accept_id=0.9, measure="max_logit")
    policy = uq_cli.calibrate(ID, accept_id=0.9, measure="entropy")
    decisions = uq_cli.apply(policy, log_softmax(ID, axis=-1))["decision"]
    assert np.sum(decisions == "accept") == pytest.approx(0.9 * 300, abs=2)


def test_one_row_of_raw_logits_may_nearly_sum_to_one():
    policy = uq_cli.calibrate(ID[0], accept_id=0.9, measure="energy")
    assert len(uq_cli.apply(policy, NORMALISED[0, :1] + 0.005)["decision"]) == 1
