"""The pictures and charts of a report. There is a fixed most of each, however large the data."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from feedline.doctor.case import Case, Split
from feedline.doctor.findings import Finding, Sample
from feedline.doctor.measure.anatomy import Parts, View
from feedline.doctor.measure.scan import read_reduced, reduce
from feedline.doctor.render.pictures import data_url, picture_of
from feedline.doctor.trace import Trace, trace

SAMPLES_SHOWN, _CLASSES_SHOWN, _SIZES_SHOWN = 12, 14, 250
_ABOUT_THE_PIPELINE = {"bgr", "harsh-augmentation", "channels-last", "transform-order"}


@dataclass
class Exhibits:
    thumbnails: dict[tuple[str, Sample], str] = field(default_factory=dict)  # by code and sample
    classes: list[tuple[str, list[int]]] = field(default_factory=list)  # a count for each split
    class_count: int = 0
    sizes: list[tuple[int, int, int]] = field(default_factory=list)  # height, width, count
    batch: list[tuple[str, str]] = field(default_factory=list)  # picture, label
    is_processed: bool = False  # whether the batch went through a pipeline
    trace: Trace | None = None


def gather_exhibits(case: Case, findings: list[Finding]) -> Exhibits:
    exhibits, splits = Exhibits(), {split.name: split for split in case.splits}
    for finding in findings:
        for sample in finding.samples[:SAMPLES_SHOWN]:
            if sample.split in splits and (picture := _thumbnail(splits[sample.split], sample, finding.code)):
                exhibits.thumbnails[finding.code, sample] = data_url(picture)
    if not case.splits:
        return exhibits
    exhibits.classes, exhibits.class_count = _class_counts(case)
    # Sizes within 4% of each other are one dot.
    read = case.scan.sizes[case.scan.read]
    cells = (np.log(read) * 25).round().astype(np.int64)
    _, firsts, counts = np.unique(cells[:, 0] * 1000 + cells[:, 1], return_index=True, return_counts=True)
    exhibits.sizes = np.column_stack([read[firsts], counts])[np.argsort(-counts)[:_SIZES_SHOWN]].tolist()
    train = case.train
    exhibits.is_processed = bool(train.probe.seen)
    exhibits.batch = _batch(train)
    traceable = [n for n, seen in train.probe.seen.items() if len(seen.steps) > 1]
    if traceable and not train.probe.is_stream:
        exhibits.trace = trace(train.dataset, traceable[0])
    return exhibits


def _thumbnail(split: Split, sample: Sample, code: str = "") -> Image.Image | None:
    seen = split.probe.seen.get(-1 if sample.index is None else sample.index)
    if code in _ABOUT_THE_PIPELINE and seen and seen.output:
        whole = View.of(Parts.of(seen.sample, True).image, 256) if seen.sample is not None else None
        return picture_of(whole or seen.output, split.levels.ends[0] if split.levels else None)
    source = sample.path if sample.index is None or sample.index >= len(split) else split.catalogue.images[sample.index]
    with contextlib.suppress(Exception):  # Damaged and missing files have no picture.
        pixels = (read_reduced(source, 128) if isinstance(source, str) else reduce(source, 128)).pixels
        return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return None


def _class_counts(case: Case) -> tuple[list[tuple[str, list[int]]], int]:
    """The largest and the smallest classes, and how many there are."""
    table: dict[str, list[int]] = {}
    for column, split in enumerate(case.splits):
        if split.class_labels is not None:
            for label, count in zip(*np.unique(split.class_labels, return_counts=True), strict=True):
                table.setdefault(split.class_name(label), [0] * len(case.splits))[column] += int(count)
    rows = sorted(table.items(), key=lambda row: -sum(row[1]))
    half = _CLASSES_SHOWN // 2
    return rows if len(rows) <= _CLASSES_SHOWN else rows[:half] + rows[-half:], len(rows)


def _batch(split: Split) -> list[tuple[str, str]]:
    pictures = {}
    for index, seen in split.probe.seen.items():
        if seen.sample is not None and (view := View.of(Parts.of(seen.sample, split.probe.from_files).image, 256)):
            pictures[index] = picture_of(view, split.levels.ends[0] if split.levels else None)
    if not split.probe.seen and len(rows := np.flatnonzero(split.scan.read)):
        for sample in split.samples(np.random.default_rng(0).choice(rows, min(len(rows), 16), replace=False)):
            if sample.index is not None and (picture := _thumbnail(split, sample)):
                pictures[sample.index] = picture
    labels = split.class_labels
    return [
        (data_url(picture), "" if labels is None else split.class_name(labels[n])) for n, picture in pictures.items()
    ]
