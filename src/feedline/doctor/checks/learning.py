"""The checks that need a model."""

import itertools
from time import perf_counter

import numpy as np
import torch

from feedline.doctor.case import Case, Results, Split
from feedline.doctor.checks.labels import outputs_of
from feedline.doctor.findings import Finding, NotChecked
from feedline.doctor.measure.memory import growth
from feedline.doctor.measure.model import Runner, collate
from feedline.doctor.overfit import overfit
from feedline.doctor.tune import measure_rate
from feedline.doctor.words import count, error_text
from feedline.system.sizes import format_size

_BATCH, _SECONDS = 32, 15
_BREAKS_TRAINING = ("label-range", "non-finite", "shape-mismatch", "unscaled", "scaled-twice", "bad-mask")


def model_fit(case: Case) -> Results:
    if case.model is not None and case.train.source:
        yield NotChecked("the model", "a path has no transform to prepare its inputs; pass the dataset or loader")
    if isinstance(case.output, Exception):
        is_explained = any(finding.severity == "error" for finding in case.findings) or case.has_found("unscaled")
        if is_explained or not isinstance(case.output, RuntimeError):
            yield NotChecked("the model", f"model(inputs) raises {error_text(case.output)}")
        else:
            fix = (
                "Match the transform's size, channels and dtype to the model's first layer:\n"
                "print(feedline.trace(dataset, 0))"
            )
            message = f"The model refuses a batch: {error_text(case.output).rstrip('.')}."
            yield Finding("shape-mismatch", "error", message, fix, case.train.examples())


def suspect_labels(case: Case) -> Results:
    if case.runner is None or not outputs_of(case) or "suspect-label" in case.ignored:
        return
    for split in case.splits:
        if split.class_labels is None or split.probe.is_stream or split.source:
            continue
        indices, labels, chances = _predictions(case.runner, split)
        if not len(indices):
            continue
        guessing = np.bincount(labels).max() / len(labels)
        accuracy = (chances.argmax(1) == labels).mean()
        if accuracy < min(guessing + 0.4 * (1 - guessing), 0.9):
            yield NotChecked(
                f"suspect labels in {split.name}", f"the model gets {accuracy:.0%} right, so it is not trained for this"
            )
            continue
        if len(indices) < len(split.probe.good()) or len(indices) < len(split) - len(split.explained):
            yield NotChecked(
                f"suspect labels in the rest of {split.name}", f"{len(indices):,} samples were scored in {_SECONDS} s"
            )
        own, best = chances[np.arange(len(labels)), labels], chances.max(1)
        disputed = [n for n in np.argsort(own / best) if best[n] > 0.5 and own[n] < best[n] / 5]
        if disputed:
            name = split.class_name if np.array_equal(split.class_labels[indices], labels) else str
            details = {
                int(indices[n]): f"labelled {name(labels[n])}, but {best[n]:.0%} {name(chances[n].argmax())}"
                for n in disputed
            }
            message = (
                f"The model, which gets {accuracy:.0%} of {split.name} right, confidently disputes "
                f"{count(len(disputed), 'label')}."
            )
            fix = (
                "Look at them, surest first, and correct those that are wrong:\n"
                "for sample in report['suspect-label'].samples: print(sample.path, sample.detail)"
            )
            yield Finding("suspect-label", "note", message, fix, split.samples(details, details.__getitem__))


def _predictions(runner: Runner, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    skipped = split.explained | (split.probe.seen.keys() - split.probe.good().keys())
    order = (n for n in np.random.default_rng(0).permutation(len(split)).tolist() if n not in skipped)
    indices, labels, outputs, deadline = [], [], [], perf_counter() + _SECONDS
    while (chosen := list(itertools.islice(order, _BATCH))) and perf_counter() < deadline:
        inputs, targets = collate([split.dataset[n] for n in chosen], split.collate_fn)
        indices += chosen
        labels.append(targets.flatten().long())
        outputs.append(runner.predict(inputs).reshape(len(chosen), -1))
    scores, given = torch.cat(outputs), torch.cat(labels).numpy()
    scores = torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores
    are_chances = scores.min() >= 0 and torch.allclose(scores.sum(1), torch.ones(1), atol=1e-3)
    valid = (given >= 0) & (given < scores.shape[1])
    return np.array(indices)[valid], given[valid], (scores if are_chances else scores.softmax(1)).numpy()[valid]


def _can_train(case: Case) -> bool:
    return isinstance(case.output, torch.Tensor) and not case.has_found(*_BREAKS_TRAINING)


def training_step(case: Case) -> Results:
    if case.model is None or not _can_train(case):
        return
    split, runner = case.train, Runner(case.model)
    samples = split.probe.whole_samples()
    batch, times = collate(samples, split.collate_fn), []

    def step() -> None:
        started = perf_counter()
        float(runner.step(batch)[1])  # Reading the loss waits for a GPU.
        times.append(perf_counter() - started)

    if grown := growth(step, 4, runner.model):
        message = f"Each training step adds {format_size(grown[1])} to {grown[0]}."
        fix = "Keep numbers, not tensors that hold their graph:\nhistory.append(loss.item())"
        yield Finding("memory-growth", "warning", message, fix)
    if split.loader is None or "slow-loading" in case.ignored:
        return
    consumed, supplied = len(samples) / np.median(times), measure_rate(split.loader, seconds=1).samples_per_second
    overlaps = split.loader.num_workers > 0
    waiting = 1 - supplied / consumed if overlaps else consumed / (consumed + supplied)
    if waiting > 0.5:
        # A small model on a CPU outruns any loader. It is a fault if a GPU idles, or if samples are slow to make.
        megapixels = np.median(split.scan.sizes.prod(1)) / 1e6
        is_slow = np.median([seen.seconds for seen in split.probe.good().values()]) > 0.004 + 0.08 * megapixels
        message = (
            f"The loader gives {supplied:,.0f} samples a second and the model could take {consumed:,.0f}, so it waits "
            f"{waiting:.0%} of the time."
        )
        fix = "Find the slow stage and the best number of workers:\nprint(feedline.tune(loader))"
        yield Finding("slow-loading", "warning" if is_slow or runner.device.type != "cpu" else "note", message, fix)


def overfitting(case: Case) -> Results:
    if case.model is None or "cannot-overfit" in case.ignored or not isinstance(case.output, torch.Tensor):
        return
    if not _can_train(case):
        yield NotChecked("overfitting", "another finding would stop training first")
        return
    split = case.train
    result = overfit(case.model, split.dataset if split.loader is None else split.loader, seconds=_SECONDS)
    if result.learned is None:
        yield NotChecked("overfitting", f"{result} feedline.overfit(model, data, seconds=...) can take longer")
    elif not result.learned:
        # A small model learns slowly, and one that is on its way is not broken.
        severity = "warning" if result.is_stuck else "note"
        yield Finding("cannot-overfit", severity, str(result), result.advice, split.samples(result.indices))  # type: ignore[arg-type]
