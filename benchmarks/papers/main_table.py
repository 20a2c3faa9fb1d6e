"""A paper's main table: six methods and the detectors, on Fashion-MNIST with held-out classes."""

from evidential import calibration
from study import SMALL_FASHION, TINY_DIGITS, Study

import uq_cli

DATA = {
    "full": {"data": "fashion-mnist", "classes": "0-5", "ood": ["mnist", "photos"]},
    "small": {"data": "fashion-mnist", "ood": ["digits", "photos"], **SMALL_FASHION},
    "tiny": {"data": "digits", "ood": ["photos"], **TINY_DIGITS},
}
DETECTORS = {
    "Mahalanobis": "mahalanobis",
    "Mahalanobis++": "mahalanobis_unit",
    "Relative Mahalanobis": "relative_mahalanobis",
    "kNN": "knn",
    "ViM": "vim",
    "fDBD": "fdbd",
    "ReAct": "react",
    "KL matching": "kl_matching",
}


def main(study: Study) -> None:
    runs: dict[str, uq_cli.Run] = {}

    def train(name: str, kind: str, **options: object) -> uq_cli.Run:
        runs[name] = study.train(f"main/{name}", kind, runs=3, **DATA[study.size], **options)
        return runs[name]

    softmax = train("softmax", "ensemble", members=1, keep="features")
    dropout = train("dropout", "ensemble", members=1, dropout=0.2)
    sampled = dropout.path / "sampled"
    uq_cli.predict(dropout.path, mc_samples=20, out=sampled, overwrite=True, **study.machine)
    rows = [
        f"MSP={softmax.path}@msp",
        f"Energy={softmax.path}@energy",
        f"Laplace={softmax.path}@laplace:epkl",
        f"MC dropout={sampled}@mutual_information",
        f"Ensemble={train('ensemble', 'ensemble', members=5).path}@mutual_information",
        f"EDL={train('edl', 'edl', method='edl').path}@vacuity",
        f"VI-EDL={train('vi-edl', 'edl').path}@vacuity",
        f"NatPN={train('natpn', 'edl', method='natpn').path}@neg_log_density",
        *(f"{title}={softmax.path}@{measure}" for title, measure in DETECTORS.items()),
    ]
    near, *far = softmax.ood
    ood = [f"near={near}", f"far={','.join(far)}"]
    table = uq_cli.compare(rows, id=softmax.id, ood=ood, reference=softmax.reference)
    for suffix, format in (("md", "markdown"), ("tex", "latex"), ("csv", "csv")):
        (study.folder / f"main_table.{suffix}").write_text(table.render(format), "utf-8")
    print(table)
    losses = [[name, *calibration(run)] for name, run in runs.items() if name != "dropout"]
    study.table("main_calibration", ["", "NLL", "ECE"], losses)


if __name__ == "__main__":
    main(Study.parse(__doc__))
