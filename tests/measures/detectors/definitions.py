"""The detectors from their definitions, on whole arrays. Shares no code with uq_cli."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, rel_entr, softmax

CLASSES, WIDTH = 4, 9


def network(seed, rows=(300, 40)):
    """A last layer, and for each of `rows` a set of its logits, features and labels."""
    rng = np.random.default_rng(seed)
    weight, bias = rng.normal(size=(CLASSES, WIDTH)), rng.normal(size=CLASSES)
    sets = []
    for size in rows:
        labels = np.arange(size) % CLASSES
        features = np.maximum(2 * weight[labels] + rng.normal(1, 1, (size, WIDTH)), 0)
        sets.append({"logits": features @ weight.T + bias, "features": features, "labels": labels})
    return (weight, bias), *sets


def unit(features):
    return np.array([h / (np.linalg.norm(h) or 1) for h in features])


def gaussian(reference, labels, features):
    means = {k: reference[labels == k].mean(0) for k in set(labels)}
    centred = reference - [means[k] for k in labels]
    covariance = centred.T @ centred / len(reference)
    covariance += 1e-6 * np.diag(covariance).mean() * np.eye(len(covariance))
    inverse = np.linalg.inv(covariance)
    return cdist(features, list(means.values()), "mahalanobis", VI=inverse).min(1) ** 2


def knn(reference, features, k):
    return np.sort(cdist(unit(features), unit(reference)), axis=1)[:, k - 1]


def detectors(head, reference, scored):
    (weight, bias), known, labels = head, reference["features"], reference["labels"]
    features, logits = scored["features"], scored["logits"]
    found = {}
    for suffix, scale in (("", np.asarray), ("_unit", unit)):
        distance = found[f"mahalanobis{suffix}"] = gaussian(scale(known), labels, scale(features))
        overall = gaussian(scale(known), 0 * labels, scale(features))
        found[f"relative_mahalanobis{suffix}"] = distance - overall
    found["knn"] = knn(known, features, min(max(len(known) // (4 * len(weight)), 1), 50))

    origin = -np.linalg.pinv(weight) @ bias
    minor = np.linalg.svd(known - origin)[2][known.shape[1] // 2 :].T
    residuals = [np.linalg.norm((h - origin) @ minor, axis=1) for h in (known, features)]
    scale = reference["logits"].max(1).mean() / residuals[0].mean()
    found["vim"] = scale * residuals[1] - logsumexp(logits, axis=1)

    def fdbd(h, z):
        j = z.argmax()
        others = [k for k in range(len(z)) if k != j]
        distances = [(z[j] - z[k]) / np.linalg.norm(weight[j] - weight[k]) for k in others]
        return -np.mean(distances) / np.linalg.norm(h - known.mean(0))

    found["fdbd"] = list(map(fdbd, features, logits))
    clipped = np.minimum(features, np.quantile(known, 0.9))
    found["react"] = -logsumexp(clipped @ weight.T + bias, axis=1)

    probs, predicted = softmax(reference["logits"], axis=1), reference["logits"].argmax(1)
    templates = [probs[predicted == k].mean(0) for k in set(predicted)]
    found["kl_matching"] = [
        min(rel_entr(p, t).sum() for t in templates) for p in softmax(logits, axis=1)
    ]
    return {name: np.array(values) for name, values in found.items()}
