"""Tokens, pixels and labels with a column per class give their right numbers, or are refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax

import uq_cli
from tests.store.cases import advice, assert_gives, doubt, evaluate, model, table, titled
from uq_cli import UqError

LABELS = np.array(["toxic", "obscene", "threat", "insult", "hate"])
SORTED = np.argsort(LABELS)


def npz(name="a.npz", **arrays):
    np.savez(name, **arrays)
    return name


def right(probs, labels):
    probs, labels = probs[labels >= 0], labels[labels >= 0]
    nll = -np.log(probs[np.arange(len(labels)), labels]).mean()
    return {"accuracy": np.mean(probs.argmax(1) == labels), "nll": nll}


def right_for_sigmoids(logits, labels):
    return right(np.stack([expit(-logits), expit(logits)], -1), labels)


def sequences(rng):
    """Logits, labels, the mask and the right numbers. No real token has the label 0."""
    logits = 3 * rng.normal(size=(30, 16, 20))
    logits[..., 0] = -30
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
    mask = np.arange(16) < rng.integers(4, 17, (30, 1))
    return logits, labels, mask, right(softmax(logits, -1), np.where(mask, labels, -1))


def multilabel(rng, labels=5):
    logits = 2.5 * rng.normal(size=(400, labels)) - np.linspace(0, 3, labels)
    return logits, (rng.random(logits.shape) < expit(logits)).astype(int)


@pytest.mark.parametrize("pad", [0, 255])
@pytest.mark.parametrize("key", ["mask", "attention_masks", "input_mask", "loss_mask"])
def test_padding_under_a_mask_may_have_any_label(rng, key, pad):
    logits, labels, mask, numbers = sequences(rng)
    saved = npz(logits=logits, labels=np.where(mask, labels, pad), **{key: mask})
    assert_gives(numbers, evaluate(saved))


def test_a_masked_sequence_that_is_saved_twice_counts_once(rng):
    logits, labels, mask, numbers = sequences(rng)
    ids = np.arange(32) % 30
    saved = npz(logits=logits[ids], labels=labels[ids], mask=mask[ids], ids=ids)
    assert_gives(numbers, evaluate(saved))


def test_a_mask_ends_with_its_list(rng):
    logits, labels, mask, numbers = sequences(rng)
    rows = zip(logits.tolist(), labels.tolist(), mask.sum(1).tolist(), strict=True)
    lines = (json.dumps({"logits": z, "labels": y, "attention_mask": [1] * n}) for z, y, n in rows)
    Path("a.jsonl").write_text("\n".join(lines))
    assert_gives(numbers, evaluate("a.jsonl"))


def test_masks_that_would_be_misread_are_refused(rng):
    logits, labels, mask, _ = sequences(rng)
    saved = {"logits": logits, "labels": labels * mask}
    doubt("keeps only one label", npz(**saved, mask=~mask))
    doubt("negative values", npz(**saved, attention_mask=np.where(mask, 0, -1e4)))
    doubt("'padding_mask' is not read", npz(**saved, padding_mask=~mask))
    doubt("'lengths' is not read", npz(**saved, lengths=mask.sum(1)))
    apart = npz("labels.npz", labels=labels, mask=mask)
    doubt("'mask' is not read", npz(logits=logits), labels=apart)
    flat = npz(logits=logits.reshape(-1, 20), labels=labels.ravel(), attention_mask=mask)
    doubt("'attention_mask' is not read", flat)


@pytest.mark.parametrize("side", [1, -1])
def test_padding_with_a_class_is_refused(rng, side):
    logits, labels, mask, numbers = sequences(rng)
    saved = npz(logits=logits[:, ::side], labels=(labels * mask)[:, ::side])
    assert_gives(numbers, evaluate(saved, **advice(doubt("comes in runs", saved))))


def test_phases_in_a_fixed_order_are_no_padding(rng):
    labels = np.sort(rng.integers(0, 7, (50, 16)))
    logits = 3 * np.eye(7)[labels] + rng.normal(size=(50, 16, 7))
    assert_gives(right(softmax(logits, -1), labels), evaluate(npz(logits=logits, labels=labels)))


def test_labels_of_a_causal_model_must_be_shifted(rng):
    logits, following, _, _ = sequences(rng)
    inputs = np.roll(following, 1, axis=1)
    doubt("the next token's label", {"logits": logits, "labels": inputs})
    shifted = {"logits": logits[:, :-1], "labels": inputs[:, 1:]}
    assert_gives(right(softmax(logits, -1)[:, :-1], inputs[:, 1:]), evaluate(shifted))


def test_one_member_shows_the_tokens_of_all(rng):
    logits, labels, _, _ = sequences(rng)
    other = logits + rng.normal(size=logits.shape)
    files = [npz(logits=logits, labels=labels), npz("b.npz", logits=other)]
    assert_gives(right(softmax([logits, other], -1).mean(0), labels), evaluate(files))


def test_labels_per_member_are_not_tokens(rng):
    logits, labels = model(rng, classes=4)
    members = logits + rng.normal(size=(3, 300, 4))
    shuffled = np.stack([labels, rng.permutation(labels), labels])
    doubt("'labels' has shape", npz(logits=members, labels=shuffled))
    doubt("is ambiguous", npz(logits=members.swapaxes(0, 1), labels=np.c_[(labels,) * 3]))


def test_the_mean_is_no_member(rng):
    logits, _ = model(rng)
    probs = softmax(logits + rng.normal(size=(3, 300, 3)), -1)
    saved = npz(probs_mean=probs.mean(0), **{f"probs_{m}": probs[m] for m in range(3)})
    doubt("mean of the others.* --members 3", saved, key="probs_*")


def test_any_members_ids_join_the_labels(rng):
    logits, labels = model(rng)
    other, order = logits + rng.normal(size=logits.shape), rng.permutation(300)
    files = [npz(logits=logits), npz("b.npz", logits=other, ids=np.arange(300))]
    apart = table("labels.csv", {"id": order, "label": labels[order]})
    assert_gives(right(softmax([logits, other], -1).mean(0), labels), evaluate(files, labels=apart))


def test_pixels_as_segmentation_code_saves_them(rng):
    logits = 3 * rng.normal(size=(4, 3, 8, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    numbers = right(np.moveaxis(softmax(logits, 1), 1, -1), labels)
    saved = npz(logits=logits, labels=labels[:, None])
    assert_gives(numbers, evaluate(saved, axes="nkhw"))
    with pytest.raises(UqError, match="Give --axes nkhw"):
        uq_cli.score(logits, axes="nchw")
    for arrays in ({"mask": labels}, {"labels": np.array([0, 128, 255])[labels]}):
        saved = npz(logits=logits, axes="nkhw", **arrays)
        assert_gives(numbers, evaluate(saved, **advice(doubt("class", saved))))


@pytest.mark.parametrize("outputs", ["prob_{}", "{}_pred"])
@pytest.mark.parametrize("title", ["{}_true", "is_{}_gold", "{} (true)"])
def test_columns_of_labels_are_matched_by_name(rng, outputs, title):
    logits, labels = multilabel(rng)
    truth = titled(map(title.format, LABELS[SORTED]), labels[:, SORTED])
    saved = table("a.csv", titled(map(outputs.format, LABELS), expit(logits)) | truth)
    found = evaluate(saved, key=outputs.format("*"), labels=title.format("*"))
    assert_gives(right_for_sigmoids(logits, labels), found)


def test_numbered_columns_of_labels_go_by_their_numbers(rng):
    logits, labels = multilabel(rng, 12)
    columns = titled([f"logit_{k}" for k in range(12)], logits)
    columns |= {f"label_{k}": labels[:, k] for k in sorted(range(12), key=str)}
    found = evaluate(table("a.csv", columns), labels="label_*")
    assert_gives(right_for_sigmoids(logits, labels), found)


def test_a_file_of_labels_may_name_its_columns(rng):
    logits, labels = multilabel(rng)
    saved = npz(logits=logits, class_names=LABELS)
    apart = npz("labels.npz", labels=labels[:, SORTED], class_names=LABELS[SORTED])
    assert_gives(right_for_sigmoids(logits, labels), evaluate(saved, labels=apart))
    renamed = titled(["hateful", *LABELS[SORTED][1:]], labels[:, SORTED])
    doubt("only some names match", saved, labels=table("labels.csv", renamed))


def test_multilabel_slips_are_refused(rng):
    logits, labels = multilabel(rng)
    doubt("output 0 predicts label 1", npz(logits=logits, labels=labels[:, [1, 0, 2, 3, 4]]))
    doubt("say nothing of the labels", npz(logits=logits, labels=rng.permutation(labels)))
    doubt("never passes it", npz(probs=expit(expit(logits - 1)), labels=labels))


def test_an_ignored_label_is_no_class_in_a_list(rng):
    logits, labels = multilabel(rng)
    labels[rng.random(labels.shape) < 0.1] = 2
    rows = zip(logits.tolist(), labels.tolist(), strict=True)
    Path("a.jsonl").write_text("\n".join(json.dumps({"logits": z, "labels": y}) for z, y in rows))
    numbers = right_for_sigmoids(logits, np.where(labels == 2, -1, labels))
    assert_gives(numbers, evaluate("a.jsonl", ignore_label=2))


def test_the_sum_of_alpha_is_no_class(rng):
    logits, labels = model(rng)
    alpha = np.exp(logits) + 1
    columns = titled([f"alpha_{k}" for k in range(4)], np.c_[alpha.sum(1), alpha])
    doubt("'alpha_0' .* sum of the others", table("a.csv", columns | {"label": labels + 1}))


def test_a_given_prior_follows_the_given_names(rng):
    logits, labels = model(rng, classes=5)
    evidence, prior = np.exp(logits), np.arange(1.0, 6)
    columns = titled([f"evidence_{name}" for name in LABELS], evidence)
    saved, alpha = table("a.csv", columns | {"label": LABELS[labels]}), evidence + prior
    found = evaluate(saved, class_names=LABELS[SORTED].tolist(), prior=prior[SORTED].tolist())
    assert_gives(right(alpha / alpha.sum(1, keepdims=True), labels), found)
