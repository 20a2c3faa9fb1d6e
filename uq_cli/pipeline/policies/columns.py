"""The options by which `calibrate` read its columns, which later commands must not pass over."""

from urllib.parse import quote, unquote

from uq_cli.policy.fields import OF_CLASS_0
from uq_cli.policy.record import Policy
from uq_cli.spec import OUTPUT_KINDS, Signature, UqError
from uq_cli.store.source.source import Source, shown

_FOR_DECISIONS = ("key", "prediction")
_FOR_RATES = ("labels", "correct", "ids", "ood_where")  # These matter only beside labels.
_ON_LABELS = ("first_label", "ignore_label")


def signature_with_columns(signature: Signature, source: Source, counts_ood: bool) -> str:
    """With a field such as key:p_new for each option that named a column, and had an effect."""
    columns = _columns(source)
    is_in_labels = columns.get("ood_where") in (columns.get("labels"), "label", "labels")
    is_needless = {
        "key": columns.get("key") in OUTPUT_KINDS,
        "ids": source.units is None,
        "ood_where": is_in_labels or not counts_ood,
    }
    named = [each for each in columns if _is_given(source, each) and not is_needless.get(each)]
    fields = [f"{each}:{quote(columns[each])}" for each in named]
    options = vars(source.reading.options)
    fields += [
        f"{each}:{quote(str(options[each]))}" for each in _ON_LABELS if _is_given(source, each)
    ]
    fields += [OF_CLASS_0] if _class_of_output(source) == 0 else []
    return "|".join([str(signature), *fields])


def check_same_columns(policy: Policy, source: Source) -> None:
    """Refuse a file that has such a column, if uq's own guess reads it in another way."""
    fitted = dict(field.partition(":")[::2] for field in policy.calibration.signature.split("|"))
    found, held = _columns(source), set(map(shown, source.parts[0].file.arrays))
    for option in _FOR_DECISIONS + (() if source.labels is None else _FOR_RATES):
        if option not in fitted or _is_given(source, option):
            continue
        column, flag = unquote(fitted[option]), f"--{option.replace('_', '-')}"
        if column != found.get(option) and held.issuperset(column.split("..")):
            instead = f"takes '{found[option]}'" if option in found else "passes over it"
            raise UqError(
                f"{source.name}: the policy was fitted with {flag} for '{column}', which this has "
                f"too. Without that option uq {instead}, so give it again."
            )
    is_unnamed = _class_of_output(source) == 1 and not source.parts[0].layout.classes.positive
    if policy.calibration.is_of_class_0 and is_unnamed:
        raise UqError(
            f"{source.name}: its one output names no class, and would be taken for class 1, but "
            "the policy was fitted on that of class 0. Name its column for its class, as in prob_0."
        )
    if (labels := source.labels) is None or not (saved := source.coded.get("labels")):
        return
    counts_from_1 = fitted.get("first_label") == "1" and 0 not in labels
    ignored = unquote(fitted.get("ignore_label", "-1"))  # A negative mark needs no option.
    would_change = {
        "first_label": counts_from_1 and str(labels.max()) in saved.texts,
        "ignore_label": ignored in saved.texts and not ignored.startswith("-"),
    }
    for option in _ON_LABELS:
        if would_change[option] and not _is_given(source, option):
            raise UqError(
                f"{source.name}: the policy was fitted with --{option.replace('_', '-')} "
                f"{unquote(fitted[option])}, which changes what these labels mean. Give that "
                "option again."
            )


def _class_of_output(source: Source) -> int | None:
    """The class that a binary model's one output is for."""
    if not source.has_one_value or source.header.is_multilabel:
        return None
    return 0 if source.parts[0].layout.order else 1


def _columns(source: Source) -> dict[str, str]:
    """What is read for each option, whether or not that was given."""
    layout, condition = source.parts[0].layout, source.reading.options.ood_where
    found = {r: shown(key) for r, key in layout.roles.items() if r in _FOR_DECISIONS + _FOR_RATES}
    if outputs := sorted(layout.outputs):  # Classes are matched by name, in any order.
        found["key"] = f"{outputs[0]}..{outputs[-1]}" if outputs[1:] else outputs[0]
    return found | ({"ood_where": condition[0]} if condition else {})


def _is_given(source: Source, option: str) -> bool:
    if option == "key":  # It may also come as FILE:KEY.
        return source.parts[0].layout.why.get("outputs") == "--key"
    return getattr(source.reading.options, option) is not None
