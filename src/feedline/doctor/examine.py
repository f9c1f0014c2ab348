"""`check`."""

import dataclasses
import warnings
from collections.abc import Iterable
from time import perf_counter
from typing import Any

import torch

from feedline.doctor.case import Case, Progress
from feedline.doctor.checks import CHECKS
from feedline.doctor.exhibits import gather_exhibits
from feedline.doctor.findings import Finding, NotChecked, known_codes
from feedline.doctor.measure.levels import expected_ends
from feedline.doctor.opening import open_splits
from feedline.doctor.report import Coverage, Report
from feedline.doctor.survey import survey
from feedline.doctor.words import error_text
from feedline.system.generators import undisturbed


def check(
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    model: torch.nn.Module | None = None,
    expects: Any = None,
    ignore: Iterable[str] | str = (),
    samples: int | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Report:
    """Find what is wrong with data or its pipeline. The data, the model and the random state stay as they were.

    Args:
        train, val, test: Each a dataset, a loader, a folder of images, a label file, a table or a text file. `train`
            may also be a folder with the splits in it.
        model: Adds the checks that need one. They run on a copy.
        expects: A pretrained model's preprocessing: torchvision's weights, a transform, a configuration with `mean`
            and `std`, or `(mean, std)`.
        ignore: Codes of findings to leave out.
        samples: How many samples of each split to run through the pipeline. Files are all read regardless.
        progress: Called with the stage, how much of it is done, and its total.
        reading: How to read a path that is a file: `root`, `label` and the other arguments of `ImageList`.
    """
    started = perf_counter()
    if train is None:
        raise TypeError("train must be a path, a dataset or a DataLoader, not None")
    if samples is not None and samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    if model is not None and not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    ignored = known_codes(ignore)
    with undisturbed(train, val, test, seed=0), warnings.catch_warnings(action="ignore"):
        ends = None if expects is None else expected_ends(expects)
        splits, findings = open_splits({"train": train, "val": val, "test": test}, reading)
        case = Case(splits, model, ends, ignored, findings)
        if splits:
            survey(case, samples, progress or _quietly)
        report = diagnose(case, progress or _quietly)
    report.seconds = perf_counter() - started
    return report


def diagnose(case: Case, progress: Progress) -> Report:
    """Run every check over a case that has been measured."""
    skipped = []
    for done, run in enumerate(CHECKS if case.splits else ()):
        progress("checking", done, len(CHECKS))
        try:
            for result in run(case):
                if isinstance(result, NotChecked):
                    skipped.append(result)
                else:
                    case.findings.append(result)
        except Exception as error:  # Checks run the user's code, and one that fails must not cost the others.
            skipped.append(NotChecked(run.__name__.replace("_", " "), f"the check failed with {error_text(error)}"))
    findings = _merged([finding for finding in case.findings if finding.code not in case.ignored])
    coverage = [
        Coverage(s.name, s.source or type(s.dataset).__name__, len(s), int(s.scan.read.sum()), len(s.probe.seen))
        for s in case.splits
    ]
    return Report(
        findings, list(dict.fromkeys(skipped)), coverage, sorted(case.ignored), gather_exhibits(case, findings)
    )


def _merged(findings: list[Finding]) -> list[Finding]:
    """Worst first. What has one code and one fix has one cause, in however many splits it shows."""
    merged: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=Finding.rank):
        if (first := merged.setdefault((finding.code, finding.fix), finding)) is not finding:
            message = first.message if finding.message in first.message else f"{first.message} {finding.message}"
            samples = first.samples + finding.samples
            merged[finding.code, finding.fix] = dataclasses.replace(first, message=message, samples=samples)
    return list(merged.values())


def _quietly(stage: str, done: int, total: int) -> None:
    pass
