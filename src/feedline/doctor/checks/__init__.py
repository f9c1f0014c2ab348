"""The checks. Each takes a measured case and yields findings.

Causes come before their symptoms: a check marks the samples that it has explained, and later ones pass over them.
"""

from collections.abc import Callable

from feedline.doctor.case import Case, Results
from feedline.doctor.checks import (
    augmentation,
    classes,
    copies,
    formats,
    labels,
    learning,
    listing,
    order,
    pictures,
    rows,
    samples,
    targets,
    validation,
    values,
    workers,
)

CHECKS: tuple[Callable[[Case], Results], ...] = (
    listing.junk_files,
    listing.damaged_files,
    listing.unlisted_files,
    listing.absolute_paths,
    rows.garbled_values,
    formats.bit_depth,
    formats.colour_modes,
    formats.exif_rotation,
    pictures.low_information,
    pictures.odd_sizes,
    copies.copies,
    classes.class_names,
    classes.class_numbering,
    classes.class_balance,
    samples.coverage,
    values.step_order,
    samples.failures,
    samples.non_finite_values,
    samples.layout,
    values.pixel_values,
    values.channel_order,
    samples.shapes,
    labels.label_types,
    labels.label_range,
    targets.boxes,
    targets.masks,
    augmentation.harsh_augmentation,
    validation.random_validation,
    validation.preprocessing,
    order.sampler_weights,
    order.shuffling,
    order.last_batch,
    workers.repeated_work,
    workers.worker_memory,
    workers.loader_settings,
    workers.dataset_memory,
    learning.model_fit,
    learning.suspect_labels,
    learning.training_step,
    learning.overfitting,
)
