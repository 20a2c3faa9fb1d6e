"""The measures from their definitions, as slow loops in mpmath. Shares no code with uq_cli."""

import itertools

import mpmath as mp

DIGITS = 160
RULES = ("log", "brier", "spherical", "zero_one", "neg_log")


def softmax(logits):
    weights = [mp.exp(z) for z in logits]
    return normalise(weights)


def normalise(weights):
    total = mp.fsum(weights)
    return [w / total for w in weights]


def norm(p):
    return mp.sqrt(mp.fsum(x * x for x in p))


def mean(values):
    values = list(values)
    return mp.fsum(values) / len(values)


def class_means(vectors):
    return [mean(column) for column in zip(*vectors, strict=True)]


def argmax(p):
    """The lowest index among those that tie to the working precision."""
    least = max(p) * (1 - mp.mpf(10) ** (10 - mp.mp.dps))
    return next(k for k, x in enumerate(p) if x >= least)


def loss(rule, q):
    if rule == "log":
        return [-mp.log(x) for x in q]
    if rule == "brier":
        square = norm(q) ** 2
        return [1 - 2 * x + square for x in q]
    if rule == "spherical":
        length = norm(q)
        return [1 - x / length for x in q]
    if rule == "zero_one":
        top = argmax(q)
        return [mp.mpf(k != top) for k in range(len(q))]
    logs = mp.fsum(map(mp.log, q))
    return [1 / x + logs - len(q) for x in q]


def expected(p, losses):
    return mp.fsum(x * cost for x, cost in zip(p, losses, strict=True) if x)


def lifted(g):
    """g + s, where norm(g + s) = 1, scaled to sum 1."""
    mass, k = mp.fsum(g), len(g)
    s = (mp.sqrt(mass**2 + k * (1 - norm(g) ** 2)) - mass) / k
    return normalise([x + s for x in g])


def harmonic(inverse):
    """1 / (E[1/p] + mu), with mu found by bisection."""
    surplus = [x - min(inverse) for x in inverse]
    low, high = mp.mpf(1), mp.mpf(len(inverse))
    for _ in range(mp.mp.prec):
        mu = (low + high) / 2
        low, high = (mu, high) if mp.fsum(1 / (x + mu) for x in surplus) > 1 else (low, mu)
    return [1 / (x + low) for x in surplus]


def centre(rule, members):
    if rule == "log":
        return softmax(class_means([[mp.log(x) for x in p] for p in members]))
    if rule == "brier":
        return class_means(members)
    if rule == "spherical":
        return lifted(class_means([[x / norm(p) for x in p] for p in members]))
    return harmonic(class_means([[1 / x for x in p] for p in members]))


def risks(rule, members):
    """Every risk by its definition, with all M x M pairs and none of the identities."""
    stand_ins = {1: members, 2: [class_means(members)]}
    if rule != "zero_one":
        stand_ins[3] = [centre(rule, members)]
    losses = {i: [loss(rule, p) for p in points] for i, points in stand_ins.items()}
    found = {}
    for i, truths in stand_ins.items():
        bayes = found[f"{rule}_bayes_{i}"] = mean(map(expected, truths, losses[i]))
        for j in stand_ins:
            total = mean(itertools.starmap(expected, itertools.product(truths, losses[j])))
            found[f"{rule}_total_{i}{j}"] = total
            found[f"{rule}_excess_{i}{j}"] = total - bayes
    return found


@mp.workdps(DIGITS)
def costly(logits, costs):
    """The decision and the risks of the rule `cost`, from a sample's logits (members, classes)."""
    members = [softmax([mp.mpf(float(z)) for z in member]) for member in logits]
    columns = [[mp.mpf(float(cost)) for cost in column] for column in zip(*costs, strict=True)]

    def decision(q):
        return min(range(len(columns)), key=lambda a: expected(q, columns[a]))

    stand_ins = {1: members, 2: [class_means(members)]}
    found = {"prediction": decision(stand_ins[2][0])}
    for i, truths in stand_ins.items():
        bayes = found[f"cost_bayes_{i}"] = mean(expected(p, columns[decision(p)]) for p in truths)
        for j, forecasts in stand_ins.items():
            total = mean(expected(p, columns[decision(q)]) for p in truths for q in forecasts)
            found |= {f"cost_total_{i}{j}": total, f"cost_excess_{i}{j}": total - bayes}
    return floats(found)


def baselines(p):
    ranked = sorted(p, reverse=True)
    return {
        "margin": 1 - ranked[0] + ranked[1],
        "gen": mp.fsum((x * (1 - x)) ** mp.mpf("0.1") for x in ranked[:100]),
    }


def pnorm(logits):
    if not all(map(mp.isfinite, logits)):
        return mp.nan
    centred = [z - mean(logits) for z in logits]
    return -max(centred) / norm(centred) if len(set(logits)) > 1 else 0


def floats(values):
    # What is left of an exact zero after subtracting at 160 digits.
    return {name: 0.0 if abs(v) <= 1e-105 else float(v) for name, v in values.items()}


@mp.workdps(DIGITS)
def ensemble(logits, temperature=1, rules=RULES):
    """Every measure of one sample, from its logits (members, classes)."""
    logits = [[mp.mpf(float(z)) for z in member] for member in logits]
    t = mp.mpf(temperature)
    members = [softmax([z / t for z in member]) for member in logits]

    def energy(z):
        return -t * mp.log(mp.fsum(mp.exp(x / t) for x in z))

    votes = [argmax(p) for p in members]
    found = baselines(class_means(members)) | {
        "energy_of_mean": energy(class_means(logits)),
        "mean_energy": mean(map(energy, logits)),
        "max_logit": -max(class_means(logits)),
        "pnorm_logit": pnorm(class_means(logits)),
    }
    if len(members) > 1:
        found["variation_ratio"] = 1 - mp.mpf(max(map(votes.count, votes))) / len(members)
    for rule in rules:
        found |= risks(rule, members)
    return floats(found)


def grid_from_moments(rule, average, central, bayes_1, mean_loss):
    """Total risk is bilinear in p and loss(q), so E p, E loss(p) and E Bayes(p) fix the grid."""
    points = {1: average, 2: average} | ({3: central} if central else {})
    losses = {j: mean_loss if j == 1 else loss(rule, q) for j, q in points.items()}
    found = {}
    for i, p in points.items():
        bayes = found[f"{rule}_bayes_{i}"] = bayes_1 if i == 1 else expected(p, losses[i])
        for j in points:
            found[f"{rule}_total_{i}{j}"] = expected(p, losses[j])
            found[f"{rule}_excess_{i}{j}"] = expected(p, losses[j]) - bayes
    return found


@mp.workdps(DIGITS)
def dirichlet(evidence, prior=1):
    """The measures that have closed forms, from the moments of the Beta marginals."""
    evidence = [mp.mpf(float(e)) for e in evidence]
    alpha = [e + mp.mpf(prior) for e in evidence]
    s, k, m = mp.fsum(alpha), len(alpha), normalise(alpha)
    logs = [mp.digamma(a) - mp.digamma(s) for a in alpha]
    entropy = -mp.fsum(a / s * (mp.digamma(a + 1) - mp.digamma(s + 1)) for a in alpha)
    square = mp.fsum(a * (a + 1) / (s * (s + 1)) for a in alpha)

    found = baselines(m) | grid_from_moments("log", m, softmax(logs), entropy, [-x for x in logs])
    found |= grid_from_moments("brier", m, m, 1 - square, [1 - 2 * x + square for x in m])
    if min(alpha) > 1:
        inverse = [(s - 1) / (a - 1) for a in alpha]
        mean_loss = [x + mp.fsum(logs) - k for x in inverse]
        found |= grid_from_moments("neg_log", m, harmonic(inverse), mp.fsum(logs), mean_loss)

    log_beta = mp.fsum(map(mp.loggamma, alpha)) - mp.loggamma(s)
    found["differential_entropy"] = log_beta - mp.fsum(
        (a - 1) * x for a, x in zip(alpha, logs, strict=True)
    )
    found["vacuity"] = k * mp.mpf(prior) / s
    b = [e / s for e in evidence]
    found["dissonance"] = mp.mpf(0)
    for i, own in enumerate(b):
        others = [x for j, x in enumerate(b) if j != i and x]
        if others:
            balanced = mp.fsum(x * (1 - abs(x - own) / (x + own)) for x in others)
            found["dissonance"] += own * balanced / mp.fsum(others)
    return floats(found)


@mp.workdps(DIGITS)
def mixture(alpha, q, tau):
    """The log, Brier and neg-log risks, from the moments of each of the K components."""
    alpha, q = [mp.mpf(float(a)) for a in alpha], normalise([mp.mpf(float(x)) for x in q])
    k, s = len(alpha), mp.fsum(alpha) + mp.mpf(float(tau))
    components = [
        [a + mp.mpf(float(tau)) * (i == j) for j, a in enumerate(alpha)] for i in range(k)
    ]

    def moment(function):
        return [expected(q, [function(c[j]) for c in components]) for j in range(k)]

    m, logs = moment(lambda a: a / s), moment(lambda a: mp.digamma(a) - mp.digamma(s))
    entropy = mp.fsum(moment(lambda a: a / s * (mp.digamma(s + 1) - mp.digamma(a + 1))))
    square = mp.fsum(moment(lambda a: a * (a + 1) / (s * (s + 1))))
    found = baselines(m) | grid_from_moments("log", m, softmax(logs), entropy, [-x for x in logs])
    found |= grid_from_moments("brier", m, m, 1 - square, [1 - 2 * x + square for x in m])
    if min(alpha) > 1:
        inverse = moment(lambda a: (s - 1) / (a - 1))
        mean_loss = [x + mp.fsum(logs) - k for x in inverse]
        found |= grid_from_moments("neg_log", m, harmonic(inverse), mp.fsum(logs), mean_loss)
    return floats(found | {"zero_one_bayes_2": 1 - max(m), "spherical_bayes_2": 1 - norm(m)})


@mp.workdps(30)
def beta(a, b):
    """The spherical and zero-one risks of Dirichlet(a, b), by integrating over its density."""
    a, b = mp.mpf(a), mp.mpf(b)
    # In log-odds the density is smooth and bounded for any a and b.
    mode, width = mp.log(a / b), mp.sqrt(1 / a + 1 / b) + 1 / min(a, b)
    cuts = {mode + width * x for x in (-80, -16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 80)}
    knees = {at + x for at in (0, mode) for x in (-64, -16, -8, -4, -2, 0, 2, 4, 8, 16, 64)}
    cuts = sorted(cuts | {x for x in knees if min(cuts) < x < max(cuts)})
    log_scale = mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)

    def expect(function):
        def integrand(y):
            p = [1 / (1 + mp.exp(-y)), 1 / (1 + mp.exp(y))]
            return function(p) * mp.exp(a * mp.log(p[0]) + b * mp.log(p[1]) + log_scale)

        return mp.quad(integrand, cuts, method="gauss-legendre", maxdegree=4)

    m, first = normalise([a, b]), expect(lambda p: p[0] > p[1])
    g = [expect(lambda p: p[0] / norm(p)), expect(lambda p: p[1] / norm(p))]
    found = grid_from_moments("zero_one", m, None, expect(min), [1 - first, first])
    found |= grid_from_moments("spherical", m, lifted(g), 1 - expect(norm), [1 - x for x in g])
    return floats(found)
