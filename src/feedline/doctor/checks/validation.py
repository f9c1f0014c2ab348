"""Whether validation measures the model that training makes."""

import itertools

import numpy as np

from feedline.doctor.case import Case, Results, Split
from feedline.doctor.checks.values import GRAVE, gives_tensors
from feedline.doctor.findings import Finding, NotChecked
from feedline.doctor.measure.anatomy import Parts, as_array
from feedline.doctor.measure.levels import Levels
from feedline.doctor.measure.probe import Observation

_REPEATS = 48


def random_validation(case: Case) -> Results:
    for split in case.splits[1:]:
        if split.probe.is_stream:
            yield NotChecked(f"randomness in {split.name}", "a stream cannot be asked for the same sample twice")
            continue
        good, changed = split.probe.good(), dict[int, str]()
        for index in itertools.islice(itertools.cycle(good), _REPEATS):
            again = split.probe.once(index)
            if not again.error and again.checksum != good[index].checksum:
                changed[index] = _first_to_differ(good[index], again)
            if len(changed) == 4:
                break
        if not changed:
            continue
        culprit = next(filter(None, changed.values()), "")
        message = f"The same sample of {split.name} comes out differently each time" + (
            f", from {culprit} on." if culprit else "."
        )
        fix = (
            "Give it a transform without random steps:\n"
            "Compose([Resize(256), CenterCrop(224), ToTensor(), Normalize(mean, std)])"
        )
        if {id(leaf) for leaf, _, _ in split.catalogue.homes} & {id(leaf) for leaf, _, _ in case.train.catalogue.homes}:
            message += " It is a Subset of the same dataset as train, so they share one transform."
            fix = (
                "Give each part its own:\n"
                "train, val = feedline.split(dataset, [0.8, 0.2], transforms=[train_transform, val_transform])"
            )
        yield Finding("random-validation", "warning", message, fix, split.described(changed))


def _first_to_differ(one: Observation, other: Observation) -> str:
    for step, again in zip(one.steps[1:], other.steps[1:], strict=False):
        if step.view and again.view and not np.array_equal(step.view.pixels, again.view.pixels):
            return step.name
    return ""


def preprocessing(case: Case) -> Results:
    if case.has_found(*GRAVE):
        return
    for split in case.splits[1:]:
        if case.has_found("bgr") and split.is_bgr is False:
            continue
        if difference := _difference(case.train, split):
            fix = "End both transforms with the same steps:\nfinish = [ToTensor(), Normalize(mean, std)]"
            yield Finding("preprocessing-mismatch", "error", difference, fix, split.examples())


def _difference(train: Split, split: Split) -> str | None:
    ours, theirs = train.levels, split.levels
    if ours is None or theirs is None:
        return _difference_in_features(train, split)
    if not (gives_tensors(train) or gives_tensors(split)):
        return None
    if len(ours.mean) != len(theirs.mean):
        return f"Images have {len(ours.mean)} channels in {train.name} but {len(theirs.mean)} in {split.name}."
    if {train.is_bgr, split.is_bgr} == {True, False}:
        return f"Red and blue are in one order in {train.name}, and in the other in {split.name}."
    if _same_levels(ours, theirs):
        return None
    (black, white), (its_black, its_white) = ours.ends[0].mean(1), theirs.ends[0].mean(1)
    return (
        f"Black and white become {black:.3g} and {white:.3g} in {train.name}, but {its_black:.3g} and {its_white:.3g} "
        f"in {split.name}."
    )


def _same_levels(one: Levels, other: Levels) -> bool:
    tolerance = 0.04 if one.exact and other.exact else 0.15 if one.original_mean is not None else 0.3
    return any(one.fit(ends, tolerance) for ends in other.ends) and any(
        other.fit(ends, 2 * tolerance) for ends in one.ends
    )


def _difference_in_features(train: Split, split: Split) -> str | None:
    sizes = []
    for each in (train, split):
        arrays = [as_array(Parts.of(sample).input) for sample in each.probe.whole_samples()]
        floats = [
            np.abs(array).mean() for array in arrays if array is not None and array.dtype.kind == "f" and array.size
        ]
        sizes.append(float(np.median(floats)) if len(floats) >= 8 else np.nan)
    if min(sizes) > 0 and max(sizes) > 10 * min(sizes):
        return f"Inputs are about {sizes[0]:.3g} in size in {train.name}, but {sizes[1]:.3g} in {split.name}."
    return None
