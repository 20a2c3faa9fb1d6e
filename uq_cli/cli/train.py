"""`uq train`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import option
from uq_cli.cli.session import session

app = typer.Typer(
    no_args_is_help=True,
    help="""Train a model, and save its outputs for `uq score` and `uq eval`.

    The default data, scikit-learn's digits, needs no download.

    Example:
      uq train edl --beta 0.5
      uq train ensemble --data fashion-mnist --classes 0-5
    """,
)

Data = Annotated[
    str | None,
    option(
        "Data",
        "--data",
        "NAME",
        "digits (default), mnist, fashion-mnist, cifar10, cifar100, cifar10-n, cifar100-n, svhn, "
        "tinyimagenet, flowers102, bloodmnist, pathmnist, tissuemnist, organamnist; or your own "
        "NPZ, HDF5 or image folder.",
    ),
]
Ood = Annotated[
    list[str] | None,
    option(
        "Data",
        "--ood",
        "NAME",
        "Any of those; photos, cifar10-c, imagenet-a, -r, -o, bdd100k; or a shift of the test set: "
        "noise, blur, rain or fog, with a strength as in fog:3. Repeatable.",
    ),
]
Classes = Annotated[
    str | None,
    option("Data", "--classes", "LIST", "Train on these, such as 0-5. The rest are OOD."),
]
LabelNoise = Annotated[
    str | None,
    option("Data", "--label-noise", "PAIRS", "Swap paired labels half the time, such as 1-7,3-8."),
]
ValSize = Annotated[
    int | None, option("Data", "--val-size", "N", "Rows to hold out. Default: 10%, at most 5,000.")
]
ImageSize = Annotated[int | None, option("Data", "--image-size", "N", "Resize images to N x N.")]

Recipe = Annotated[
    str | None,
    option("Training", "--recipe", "KIND", "Train as edl or ensemble would, for a fair contest."),
]
Model = Annotated[
    str | None,
    option("Training", "--model", "MODEL", "mlp, cnn, resnet18, or package.module:factory."),
]
Pretrained = Annotated[
    str | None,
    option("Training", "--pretrained", "RUN", "Start from the backbones of an earlier run."),
]
Epochs = Annotated[int | None, option("Training", "--epochs", "N", "Default: the data set's.")]
BatchSize = Annotated[
    int | None, option("Training", "--batch-size", "N", "Default: the data set's.")
]
Lr = Annotated[float | None, option("Training", "--lr", "RATE", "Default: the data set's.")]
Seed = Annotated[int | None, option("Training", "--seed", "N", "Default: 0.")]
Runs = Annotated[
    int | None,
    option("Training", "--runs", "R", "Repeat with other seeds, for mean and deviation."),
]

Out = Annotated[
    str | None,
    typer.Option("--out", "-o", metavar="DIR", help="Default: a new numbered folder under runs/."),
]
Resume = Annotated[
    bool, options.switch("--resume", help="Continue the run in --out, or the newest under runs/.")
]


def training(
    data: Data = None,
    ood: Ood = None,
    classes: Classes = None,
    label_noise: LabelNoise = None,
    val_size: ValSize = None,
    image_size: ImageSize = None,
    data_dir: options.DataDir = None,
    recipe: Recipe = None,
    model: Model = None,
    pretrained: Pretrained = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    lr: Lr = None,
    seed: Seed = None,
    runs: Runs = None,
    out: Out = None,
    resume: Resume = False,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """A panel for `options.taking`."""


def _train(kind: str, context: typer.Context) -> None:
    import uq_cli

    with session(context.params["quiet"]) as monitor:
        print(uq_cli.fit(kind, **options.keywords(context, monitor)).eval_command)


@app.command()
@options.taking(training, options.DEVICE)
def edl(
    context: typer.Context,
    method: Annotated[
        str | None,
        option(
            "Method",
            "--method",
            "NAME",
            "vi-edl (default), edl, i-edl, r-edl, re-edl, f-edl or natpn.",
        ),
    ] = None,
    beta: Annotated[
        float | None,
        option("Method", "--beta", "B", "Weight of the KL term. VI-EDL's default: 0.5."),
    ] = None,
    prior: Annotated[
        str | None,
        option("Method", "--prior", "P", "One number, or one a class. VI-EDL's default: 1."),
    ] = None,
    warmup: Annotated[
        int | None,
        option("Method", "--warmup", "N", "Epochs until the KL term has its full weight."),
    ] = None,
    head: Annotated[
        str | None, option("Method", "--head", "HEAD", "cosine (VI-EDL's default) or linear.")
    ] = None,
    scale: Annotated[
        float | None,
        option("Method", "--scale", "S", "The cosine head's starting scale. Default: 10."),
    ] = None,
    margin: Annotated[
        float | None, option("Method", "--margin", "M", "Its starting margin. Default: 0.5.")
    ] = None,
    fisher: Annotated[
        float | None,
        option("Method", "--fisher", "C", "Weight of I-EDL's log determinant. Default: 0.05."),
    ] = None,
) -> None:
    """Train an evidential network: VI-EDL, or one of its rivals.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train edl --beta 0.5
      uq train edl --method natpn --runs 3 --ood fog
    """
    _train("edl", context)


@app.command()
@options.taking(training, options.DEVICE)
def ensemble(
    context: typer.Context,
    members: Annotated[
        int | None, option("Method", "--members", "M", "Default: 5. One is the softmax baseline.")
    ] = None,
    loss: Annotated[
        str | None, option("Method", "--loss", "LOSS", "log (default), brier or spherical.")
    ] = None,
    member: Annotated[
        int | None,
        option("Method", "--member", "I", "Train only this one, from 0, as a job of an array."),
    ] = None,
) -> None:
    """Train a deep ensemble.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train ensemble --members 5
      uq train ensemble --data my_data.npz --ood other.npz
    """
    _train("ensemble", context)
