"""The scale, normalisation and colours of the pixels that the model gets."""

import itertools
import re

import numpy as np
import torch

from feedline.doctor.case import Case, Results, Split
from feedline.doctor.checks.samples import collates_itself, is_scrambled
from feedline.doctor.findings import Finding, Severity
from feedline.doctor.measure.anatomy import Array, Parts, as_array
from feedline.doctor.measure.levels import PRETRAINED, Levels, ends_of
from feedline.doctor.measure.probe import Observation
from feedline.doctor.measure.watch import Step
from feedline.doctor.words import error_text, numbers

GRAVE = ("transform-order", "unscaled", "scaled-twice", "normalized-twice")
_NORMALIZES = re.compile("normali[sz]e", re.I)
_COLOURS = re.compile("colou?r|jitter|bright|contrast|satur|hue|gamma|sharp|solar|poster|equali|invert|augment", re.I)
_ORDER = (
    "Put steps on Pillow images first, then the conversion, and Normalize after them:\n"
    "Compose([RandomResizedCrop(224), ColorJitter(0.2, 0.2), ToTensor(), Normalize(mean, std), RandomErasing()])"
)
_FAMILIAR = [*PRETRAINED.values(), ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)), ((0.1307,), (0.3081,))]
_SCALE_ONCE = "transforms.ToTensor()  # or v2.ToDtype(torch.float32, scale=True)"


def step_order(case: Case) -> Results:
    for split in case.splits:
        for index, seen in split.probe.seen.items():
            if index not in split.explained and (fault := _misplaced_step(seen)):
                code, severity, message = fault
                same = [n for n, other in split.probe.seen.items() if type(other.error) is type(seen.error)]
                split.explained.update(same if seen.error else ())
                fix = _ORDER if code == "transform-order" else f"Scale before Normalize:\n{_SCALE_ONCE}"
                yield Finding(code, severity, message, fix, split.samples(sorted(same)[:4] if seen.error else [index]))
                break


def _misplaced_step(seen: Observation) -> tuple[str, Severity, str] | None:
    for before, step in itertools.pairwise(seen.steps):
        given = before.view
        if given is None:
            continue
        if step.view is None and seen.error:
            raised = f"It raises {error_text(seen.error).rstrip('.')}."
            if _NORMALIZES.search(step.name) and given.dtype == "uint8" and given.kind in ("Tensor", "Image"):
                return "unscaled", "error", f"{step.name} gets whole numbers from 0 to 255. {raised}"
            from_torchvision = type(step.transform).__module__.startswith("torchvision") or step.name.islower()
            if from_torchvision and isinstance(seen.error, TypeError | AttributeError):
                return "transform-order", "error", f"{step.name} gets a {given.kind} from {before.name}. {raised}"
        elif step.view and given.low < -0.25 and given.dtype.startswith("float") and _follows_normalize(seen, step):
            clips = step.view.low >= 0 and step.view.high <= 1 and step.view.size == given.size and given.high > 1
            if _COLOURS.search(step.name) or (clips and step.transform is not None) or step.view.is_pillow:
                return (
                    "transform-order",
                    "error",
                    f"{step.name} comes after normalisation, but works on values from 0 to 1: it turns "
                    f"{given.low:.2f} to {given.high:.2f} into {step.view.low:.2f} to {step.view.high:.2f}.",
                )
            pads = "pad" in step.name.lower() or getattr(step.transform, "padding", None)
            if pads and (step.view.pixels == 0).all(2).any():
                return (
                    "transform-order",
                    "warning",
                    f"{step.name} comes after normalisation, so it pads with the mean colour, not with black.",
                )
    return None


def _follows_normalize(seen: Observation, step: Step) -> bool:
    earlier = itertools.takewhile(lambda other: other is not step, seen.steps)
    return any(_NORMALIZES.search(other.name) or (other.view and other.view.white) for other in earlier)


def gives_tensors(split: Split) -> bool:
    return any(seen.output and not seen.output.is_pillow for seen in split.typical[:4])


def pixel_values(case: Case) -> Results:
    split = case.train
    if split.levels is None and _are_flattened_bytes(split):
        message = "Inputs are whole numbers from 0 to 255, as pixels are before they are scaled."
        yield Finding("unscaled", "warning", message, "Scale them:\nx = x.float() / 255", split.examples())
    if split.levels is None or not gives_tensors(split) or case.has_found(*GRAVE):
        return
    if verdict := _scale(case, split, split.levels) or _statistics(case, split, split.levels):
        code, severity, message, fix = verdict
        if collates_itself(split) and code in ("unscaled", "not-normalized"):
            severity, message = "note", f"{message} That is fine if collate_fn sees to it."
        examples = split.examples(
            lambda seen: f"{seen.output.low:.3g} to {seen.output.high:.3g}" if seen.output else ""
        )
        yield Finding(code, severity, message, fix, examples)


def _are_flattened_bytes(split: Split) -> bool:
    arrays = [as_array(Parts.of(sample).input) for sample in split.probe.whole_samples()]
    rows = [array.ravel() for array in arrays if array is not None and array.dtype.kind == "f" and array.size >= 256]
    values = np.concatenate([[0], *rows])
    return bool(values.min() == 0 and 240 <= values.max() <= 255 and (values == values.round()).all())


def _scale(case: Case, split: Split, levels: Levels) -> tuple[str, Severity, str, str] | None:
    span = f"Values run from {levels.low:.4g} to {levels.high:.4g}"
    gain = float(np.median([ends[1] - ends[0] for ends in levels.ends]))
    is_photo = levels.original_std is not None
    output = next(seen.output for seen in split.typical if seen.output)
    if levels.high > 30 and levels.std.max() > 5 and gain > 50 and (is_photo or levels.high > 100):
        severity: Severity = (
            "warning" if output.dtype == "uint8" or not (is_photo or len(output.shape) == 3) else "error"
        )
        if output.dtype == "uint8" and isinstance(case.output, torch.Tensor):
            severity = "note"  # The model takes bytes, so it scales them itself.
        return (
            "unscaled",
            severity,
            f"{span}: they were never divided by 255.",
            f"Scale them, before any Normalize:\n{_SCALE_ONCE}",
        )
    if (
        0 < gain < 0.06
        and levels.std.max() > 0
        and (
            is_photo
            or (levels.high - levels.low < 0.5 and gain > 0.002 and (len(output.shape) == 3 or levels.low == 0))
        )
    ):
        message = f"{span}, and black and white are only {gain:.2g} apart: 255 was divided out twice."
        fix = (
            "Keep one division, and give Normalize values on the scale from 0 to 1. This divides by itself:\n"
            f"{_SCALE_ONCE}"
        )
        return "scaled-twice", "error", message, fix
    if _is_normalized_twice(split, levels):
        message = (
            f"{span}, with mean {numbers(levels.mean)} and spread {numbers(levels.std)}, as normalising twice gives."
        )
        return (
            "normalized-twice",
            "error",
            message,
            f"Keep one normalisation, in the transform or in __getitem__:\n{_normalize(case, levels)}",
        )
    return None


def _is_off(mean: Array, std: Array) -> bool:
    return bool((np.abs(mean) > 0.5).any() or (std < 0.5).any() or (std > 2).any())


def _is_normalized_twice(split: Split, levels: Levels) -> bool:
    named = [
        repr(step.transform) for step in split.typical[0].steps if step.transform and _NORMALIZES.search(step.name)
    ]
    if len(set(named)) < len(named):
        return True
    if not _is_off(levels.mean, levels.std) or any(levels.fit(ends_of(*known)) for known in PRETRAINED.values()):
        return False
    if any(levels.fit(ends_of(*statistics, times=2)) for statistics in _FAMILIAR):
        return True
    for seen in split.typical[:8]:
        views = [(step.name, step.view) for step in seen.steps if step.view]
        centred = [n for n, (_, view) in enumerate(views) if view.low < -0.3 and n]
        for (_, before), (name, after) in itertools.pairwise(views[centred[0] :] if centred else ()):
            stretches = after.size == before.size and after.high - after.low > 1.5 * (before.high - before.low)
            if stretches and (_NORMALIZES.search(name) or _NORMALIZES.search(views[centred[0]][0])):
                return True
    own = levels.original_mean, levels.original_std
    return own[0] is not None and levels.std.min() > 2 and levels.fit(ends_of(*own, times=2), 0.1)


def _normalize(case: Case, levels: Levels) -> str:
    mean, std = levels.original_mean, levels.original_std
    if case.expects is not None:
        std = 1 / (case.expects[1] - case.expects[0])
        mean = -case.expects[0] * std
    if mean is None or std is None:
        return (
            f"transforms.Normalize(mean={numbers(levels.mean)}, std={numbers(levels.std)})  # after the present steps"
        )
    return f"transforms.Normalize(mean={numbers(mean)}, std={numbers(std)})"


def _statistics(case: Case, split: Split, levels: Levels) -> tuple[str, Severity, str, str] | None:
    measured = f"Channels have mean {numbers(levels.mean)} and spread {numbers(levels.std)}"
    is_plain = (levels.low >= -0.01 and levels.high <= 1.01) or levels.fit(ends_of(0, 1))
    normalize = _normalize(case, levels)
    if case.expects is not None:
        wants_plain = np.allclose(case.expects, ends_of(0, 1), atol=0.01)
        if levels.fit(case.expects) or (is_plain and wants_plain):
            return None
        black, white = levels.ends[0].mean(1)
        message = (
            f"Black and white become {black:.2f} and {white:.2f}, but the model was trained on "
            f"{case.expects[0].mean():.2f} and {case.expects[1].mean():.2f}."
        )
        return (
            "not-normalized" if is_plain else "wrong-statistics",
            "warning",
            message,
            f"End the transform with the model's own values:\n{normalize}",
        )
    if is_plain:
        message = f"{measured}. Values from 0 to 1 can be learnt from, but most pretrained models expect them centred."
        return (
            "not-normalized",
            "note",
            message,
            f"End the transform with these measured values, or with a pretrained model's:\n{normalize}",
        )
    is_off = _is_off(levels.mean, levels.std)
    if levels.exact and levels.original_mean is not None and levels.original_std is not None:
        black, white = levels.ends[0]
        if any(len(mean) > 1 and levels.fit(ends_of(std, mean)) for mean, std in PRETRAINED.values()):
            return (
                "wrong-statistics",
                "warning",
                f"{measured}: mean and std are swapped.",
                f"Give the mean first:\n{normalize}",
            )
        # Padding and colour steps move the mean, though the values are right for the data.
        is_off &= _is_off(black + (white - black) * levels.original_mean, (white - black) * levels.original_std)
    if not is_off:
        return None
    fix = f"Use the values measured on this data:\n{normalize}"
    if name := next((name for name, known in PRETRAINED.items() if levels.fit(ends_of(*known))), None):
        message = f"{measured}. The {name} normalisation is right for a model that was pretrained with it."
        return (
            "wrong-statistics",
            "note",
            message,
            f"When training from scratch, use the values measured on this data:\n{normalize}",
        )
    is_certain = len(split.typical) >= 16 and levels.original_mean is not None
    return "wrong-statistics", "warning" if is_certain else "note", f"{measured}, where 0 and 1 are the aim.", fix


def channel_order(case: Case) -> Results:
    if case.train.is_bgr and not is_scrambled(case.train):
        message = (
            "What is red in the files is blue in the samples: OpenCV reads BGR, and torchvision and pretrained "
            "models expect RGB."
        )
        fix = "Convert after reading, once:\nimage = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)"
        yield Finding("bgr", "warning" if case.expects is None else "error", message, fix, case.train.examples())
