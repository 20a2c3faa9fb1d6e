"""The sections of figures that a report or a comparison may get, in their order."""

from uq_cli.report.figures import curves, decisions, dirichlets, grid, rows, spread
from uq_cli.report.figures.canvas import Section
from uq_cli.report.figures.gallery import Gallery


def sections_of(gallery: Gallery) -> list[Section]:
    margin = "" if gallery.summary.margin is None else " The dashed line is the margin."
    return [
        Section(
            "Differences from the baseline",
            "Right of the line is better. Bars are 95% intervals, coloured where the "
            f"difference holds after Holm's correction.{margin}",
            rows.differences(gallery),
        ),
        Section(
            "Thresholds",
            "What each threshold on the probability of class 1 would give. The dot marks the "
            "decisions that this report judges.",
            decisions.thresholds(gallery),
        ),
        Section(
            "Slices",
            "The worst come first. Bars are 95% intervals, so a long one means few rows. "
            "The solid line is the whole set's value, or no difference.",
            rows.slices(gallery),
        ),
        Section(
            "Against strength",
            "Strength 0 is the ID set. As a shift grows, a good model loses accuracy slowly, "
            "stays calibrated and notices the shift. Bands are 95% intervals.",
            curves.against_strength(gallery),
        ),
        Section(
            "The grid of risks",
            "AUROC in percent; darker is better. A row is the stand-in for the truth and a "
            "column that for the forecast: 1 a draw from the belief, 2 its mean, 3 its "
            "centre. A dash marks a risk that is constant or undefined.",
            grid.risk_grids(gallery),
        ),
        Section(
            "Against the truth",
            "How well each measure ranks the rows as the true risks do, which come from the "
            "votes. An aleatoric measure should follow Bayes risk more than Excess risk, and "
            "an epistemic one the reverse. Few votes make the true Bayes risk too low.",
            rows.against_truth(gallery),
        ),
        Section(
            "ROC curves",
            "What each threshold catches, against what it costs. The upper left is best.",
            curves.roc_curves(gallery),
        ),
        Section(
            "Risk and calibration",
            "Risk is the error rate left when only the most certain rows are accepted. In the "
            "reliability diagram, points below the diagonal are overconfident, and larger "
            "ones hold more rows.",
            curves.risk_and_calibration(gallery),
        ),
        Section(
            "Scores",
            "The less the two overlap, the better. Scores beyond an axis are counted at its end.",
            spread.histograms(gallery),
        ),
        Section(
            "Aleatoric against epistemic",
            "The log rule's two parts: doubt that is in the data, and doubt about the model. "
            f"Up to {spread.DOTS:,} rows of each set, drawn at random.",
            spread.scatters(gallery),
        ),
        Section(
            "Single samples",
            "Each Dirichlet over its three leading classes, with a dot at its mean. Mass in a "
            "corner is a sure prediction; an even shade is a lack of evidence. --sample "
            "chooses the samples.",
            dirichlets.simplices(gallery),
        ),
    ]
