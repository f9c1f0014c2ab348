"""Whether samples come at all, are finite, and stack into batches."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch.utils.data import default_collate

from feedline.doctor.case import Case, Results, Split
from feedline.doctor.findings import Finding, NotChecked
from feedline.doctor.measure.anatomy import CHANNEL_COUNTS, Parts, as_array
from feedline.doctor.measure.probe import Observation, is_used_up_by_reading
from feedline.doctor.words import count, dimensions, error_text


def coverage(case: Case) -> Results:
    for split in case.splits:
        if split.source:
            yield NotChecked("the pipeline", "a path has no transform or loader; pass the dataset or loader as well")
        elif split.probe.is_stream and is_used_up_by_reading(split.dataset):
            yield NotChecked(split.name, "it is or holds an iterator, which reading would use up")
        elif not split.probe.seen:
            fix = "See that the root folder and the file patterns are right:\nprint(len(dataset))"
            yield Finding("dataset-error", "error", f"{split.name} has no samples.", fix)
        elif not split.probe.good():
            yield NotChecked(f"the values of {split.name}", "no sample could be made")
        elif split.levels and (read := int(split.scan.read.sum()) + len(split.scan.errors)) < len(split):
            reason = f"the dataset has no list of them that matches what it opens; {read:,} of {len(split):,} were read"
            yield NotChecked(f"the other images of {split.name}", reason)
        if split.is_training and split.catalogue.labels is None and any(seen.label for seen in split.typical):
            yield NotChecked("the labels of samples that were not run", "the dataset has no list of its labels")
    if len(case.splits) == 1:
        yield NotChecked("leaks and differences between splits", "only one split was given")
    if case.train.loader is None and not case.train.source:
        yield NotChecked("order and workers", "a dataset was given, not its loader")
    if case.model is None and not case.train.source:
        yield NotChecked("suspect labels, overfitting and waiting for data", "no model was given")


def failures(case: Case) -> Results:
    for split in case.splits:
        kinds = defaultdict[tuple[type, str], dict[int, Observation]](dict)
        for index, seen in split.probe.seen.items():
            if seen.error and index not in split.explained:
                kinds[type(seen.error), seen.steps[-1].name if seen.steps and not seen.steps[-1].view else ""][
                    index
                ] = seen
        for (kind, step), failed in kinds.items():
            index, first = next(iter(failed.items()))
            assert first.error
            split.explained.update(failed)
            message = (
                f"{len(failed):,} of the {count(len(split.probe.seen), 'sample')} tried in {split.name} raise "
                f"{error_text(first.error)}"
            )
            message = message.rstrip(".") + (f" (in {step})." if step else ".")
            fix = f"See the sample up to the step that fails:\nprint(feedline.trace(dataset, {index}))"
            code = "missing-file" if issubclass(kind, FileNotFoundError) else "dataset-error"
            details = {n: error_text(seen.error) for n, seen in failed.items() if seen.error}
            yield Finding(code, "error", message, fix, split.described(details))


def non_finite_values(case: Case) -> Results:
    for split in case.splits:
        bad = {n: seen for n, seen in split.probe.seen.items() if seen.non_finite and n not in split.explained}
        if bad:
            steps = (step for seen in bad.values() for step in seen.steps[1:] if step.view)
            culprit = next(
                (step.name for step in steps if step.view and not np.isfinite(step.view.high - step.view.low)), None
            )
            message = (
                f"{len(bad):,} of the {count(len(split.probe.seen), 'sample')} tried in {split.name} have NaN or Inf"
            )
            message += f", first after {culprit}." if culprit else "."
            fix = "Fill missing values, and guard divisions and logarithms:\nx = torch.nan_to_num(x / (std + 1e-8))"
            details = {n: str(seen.non_finite) for n, seen in bad.items()}
            yield Finding(
                "non-finite",
                "error",
                message + " One is enough to make every weight NaN.",
                fix,
                split.described(details),
            )


def layout(case: Case) -> Results:
    for split in case.splits:
        images = [image for image in _batched_images(split) if image.ndim == 3]
        if not images:
            continue
        shape = images[0].shape
        if shape[2] in CHANNEL_COUNTS and shape[0] not in CHANNEL_COUNTS:
            if isinstance(case.output, torch.Tensor):
                continue  # The model takes them so.
            message = f"Images are {dimensions(shape)}, with channels last; torch's layers want channels first."
        elif is_scrambled(split):
            message = "Images were reshaped to channels first, not permuted, so their pixels are scrambled."
        else:
            continue
        fix = "Move the axis, as ToTensor does:\nimage = torch.as_tensor(image).permute(2, 0, 1)"
        yield Finding(
            "channels-last",
            "error",
            message,
            fix,
            split.examples(lambda seen: dimensions(next(iter(seen.shapes.values())))),
        )


def collates_itself(split: Split) -> bool:
    return split.collate_fn is not None and split.collate_fn is not default_collate


def _batched_images(split: Split) -> list[np.ndarray]:
    """The first few images as the model gets them, which a collate_fn may change."""
    samples = split.probe.whole_samples()
    if collates_itself(split):
        try:
            batch = Parts.of(split.collate_fn(samples)).input
        except Exception:  # `shapes` reports it.
            return []
        return list(np.asarray(as_array(batch))) if getattr(batch, "ndim", 0) == 4 else []
    images = (Parts.of(sample).image for sample in samples)
    return [np.asarray(as_array(image)) for image in images if isinstance(image, np.ndarray | torch.Tensor)]


def is_scrambled(split: Split) -> bool:
    """Interleaved colours make every third value more alike than neighbours are, which no real image does."""
    images = [image for image in _batched_images(split) if image.ndim == 3 and image.shape[0] == 3]
    return _roughness(images, 3) < 0.7 * _roughness(images, 1)


def _roughness(images: list[np.ndarray], distance: int) -> float:
    return sum(
        float(np.abs(image[..., distance:].astype(np.float32) - image[..., :-distance]).mean()) for image in images
    )


def shapes(case: Case) -> Results:
    for split in case.splits:
        good = {n: seen for n, seen in split.probe.good().items() if n not in split.explained}
        loader = split.loader
        if not good or (loader is not None and (split.collate_fn is None or loader.batch_size == 1)):
            continue
        error = _collate_error(split, good)
        if collates_itself(split) or (error is None and _pads_itself(split)):
            if error:
                fix = "Try it on two samples:\nloader.collate_fn([dataset[0], dataset[1]])"
                yield Finding(
                    "shape-mismatch", "error", f"collate_fn raises {error_text(error)}.", fix, split.examples()
                )
            continue
        first = next(iter(good.values()))
        is_pillow = first.output is not None and first.output.is_pillow
        if is_pillow and loader is not None:
            fix = "End the transform with a conversion:\ntransforms.Compose([..., transforms.ToTensor()])"
            message = "Samples are still Pillow images, which a loader cannot batch."
            yield Finding("transform-order", "error", message, fix, split.examples())
        elif is_pillow:
            yield NotChecked(f"the values of {split.name}", "it gives Pillow images, with no conversion to tensors")
        elif finding := _differing_field(split, good):
            yield finding
        elif error and loader is not None:
            fix = "Return tensors, numbers and strings only, and the same fields for every sample."
            yield Finding("dataset-error", "error", f"Batching raises {error_text(error)}.", fix, split.examples())


def _pads_itself(split: Split) -> bool:
    return any(hasattr(leaf, "pad_id") for leaf, _, _ in split.catalogue.homes)


def _collate_error(split: Split, good: dict[int, Observation]) -> Exception | None:
    unlike = {tuple(seen.shapes.items()): index for index, seen in good.items()}
    try:
        extra = (
            [] if split.probe.is_stream or len(unlike) < 2 else [split.dataset[n] for n in list(unlike.values())[:4]]
        )
        whole = [seen.sample for seen in good.values() if seen.sample is not None]
        (split.collate_fn or default_collate)(whole + extra)
    except Exception as error:
        return error
    return None


def _differing_field(split: Split, good: dict[int, Observation]) -> Finding | None:
    first = next(iter(good.values()))
    for name in first.shapes:
        tally = Counter(seen.shapes.get(name) for seen in good.values())
        if len(tally) > 1:
            usual = tally.most_common(1)[0][0]
            odd = {
                n: dimensions(seen.shapes.get(name, ())) for n, seen in good.items() if seen.shapes.get(name) != usual
            }
            message = (
                f"sample{name} has {len(tally):,} shapes in {split.name}, such as {dimensions(usual or ())} and "
                f"{next(iter(odd.values()))}, which will not stack."
            )
            fix = (
                "Pad them to the largest in each batch:\n"
                "DataLoader(dataset, batch_size, collate_fn=feedline.pad_collate)"
            )
            is_classified_image = first.image_size is not None and first.label is not None
            if is_classified_image:
                fix = (
                    "Bring images to one size; Resize with one number sets only the shorter side:\n"
                    "transforms.Resize(256), transforms.CenterCrop(224)"
                )
            # Without the loader, there is no knowing whether boxes or sentences get a collate_fn.
            may_be_meant = split.loader is None and not is_classified_image and len(odd) > 0.1 * len(good)
            return Finding("shape-mismatch", "note" if may_be_meant else "error", message, fix, split.described(odd))
    return None
