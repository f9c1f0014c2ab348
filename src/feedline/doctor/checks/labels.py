"""Whether class labels are what a loss function takes."""

import numpy as np
import torch

from feedline.doctor.case import Case, Results, Split
from feedline.doctor.findings import Finding, Severity
from feedline.doctor.measure.anatomy import Array
from feedline.system.wording import some

_IGNORE_INDICES = (-100, -1, 255)


def outputs_of(case: Case) -> int | None:
    output = case.output
    return None if not isinstance(output, torch.Tensor) else 1 if output.ndim < 2 else output.shape[1]


def _given(split: Split) -> tuple[Array, Array]:
    """Indices, and their labels as the dataset gives them: all, where its list agrees with the samples seen."""
    seen = {index: each.label[0] for index, each in split.probe.seen.items() if each.label}
    listed = split.catalogue.labels
    if listed is not None and (seen or split.source) and all(listed[index] == label for index, label in seen.items()):
        return np.arange(len(listed)), listed
    return np.array(list(seen), int), np.array(list(seen.values()))


def label_types(case: Case) -> Results:
    split, outputs = case.train, outputs_of(case)
    dtypes = {seen.label[1] for seen in split.probe.seen.values() if seen.label}
    wrong = sorted(dtypes - {"int64", "uint8", "bool"})
    if not wrong or outputs == 1:
        return
    labels = _given(split)[1]
    values = np.unique(labels)
    severity: Severity = "error" if outputs else "warning"
    if labels.dtype.kind == "U":
        if len(values) > len(labels) / 2 and not split.catalogue.classes:
            return  # captions or ids
        fix = "Number the classes:\nlabel = class_to_idx[name]"
    else:
        is_numbering = values[0] == 0 and len(values) == values[-1] + 1 and len(values) <= len(labels) / 2
        is_named = split.class_labels is not None and bool(split.catalogue.classes)
        if (values != values.round()).any() or not (is_numbering or is_named or outputs):
            return  # regression
        if values[-1] <= 1 and not outputs and labels.dtype.kind == "f":
            severity = "note"
        fix = "CrossEntropyLoss takes int64; only BCEWithLogitsLoss and regression take floats:\nlabel = int(label)"
    message = f"Class labels are {wrong[0]}: {some(values.tolist())}."
    yield Finding(
        "label-dtype", severity, message, fix, split.examples(lambda seen: repr(seen.label[0]) if seen.label else "")
    )


def label_range(case: Case) -> Results:
    outputs = outputs_of(case)
    if outputs == 1:
        return
    for split in case.splits:
        indices, labels = _given(split)
        if (
            labels.dtype.kind not in "iu"
            or not len(labels)
            or not (outputs or split.class_labels is not None or split.catalogue.labels is None)
        ):
            continue
        is_listed = labels is split.catalogue.labels and split.catalogue.all_labels is not None
        everything = np.unique(split.catalogue.all_labels if is_listed else labels)  # type: ignore[arg-type]
        values = everything[~np.isin(everything, _IGNORE_INDICES[: 2 + (254 not in everything)])]
        if not len(values):
            continue
        names = split.catalogue.classes
        are_named = bool(names) and not all(name == str(n) for n, name in enumerate(names)) and type(names) is list
        limit = outputs or (len(names) if are_named else None)
        outside = values[(values < 0) | (values >= (limit or np.inf))]
        # Labels that are absent from a small sample say nothing.
        is_sure = (
            split is case.train
            and not (are_named or split.probe.is_partial_stream)
            and len(labels) >= (3 if is_listed else 10) * len(values)
        )
        if len(outside):
            holder = (
                f"the model has {outputs} outputs"
                if outputs
                else f"there are {limit} classes"
                if limit
                else "none may be negative"
            )
            message = f"Labels in {split.name} run from {values[0]} to {values[-1]}, but {holder}."
            severity: Severity = "error"
        elif is_sure and values[-1] >= len(values) > 1 and (values[0] <= 1 or len(values) <= 20):
            gaps = np.setdiff1d(np.arange(min(values[-1], 10_000)), values).tolist()
            trouble = "start at 1" if gaps == [0] else f"skip {some(gaps)}"
            message = (
                f"The {len(values)} labels {trouble}, so a model with {len(values)} outputs fails on label "
                f"{values[-1]}."
            )
            severity, outside = "note" if outputs else "warning", values[values >= len(values)]
        else:
            continue
        fix = "Number the classes from 0 without gaps, and give the model one output for each:\n"
        fix += (
            "label = label - 1"
            if values[0] == 1 and values[-1] == len(values)
            else "label = sorted(set(all_labels)).index(label)"
        )
        chosen = np.isin(labels, outside)
        details = dict(zip(indices[chosen].tolist(), (f"label {label}" for label in labels[chosen]), strict=True))
        yield Finding("label-range", severity, message, fix, split.described(details))
