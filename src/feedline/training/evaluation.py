"""A model's loss and metric over a whole dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from feedline.training import ranks
from feedline.training.batches import bare, device_of, unpack
from feedline.training.feeding import Feed
from feedline.training.scoring import Loss, Metric, Precision, Scorer, Sums, accuracy, advice_on_memory, require_finite


def evaluate(
    model: nn.Module,
    data: Any,
    *,
    loss: Loss | None = None,
    metric: Metric | None = accuracy,
    batch_size: int = 64,
    precision: Precision = "auto",
) -> dict[str, float]:
    """The mean loss and metric over a dataset or loader. Under `torchrun` each sample counts once, on one rank."""
    device = ranks.join(device_of(model))
    feed = Feed(data, batch_size, device, seed=None, shard=ranks.world_size() > 1, cache=False)  # It is read once.
    return validate(bare(model), feed, Scorer.of(loss, metric, device, precision))


def validate(model: nn.Module, feed: Feed, scorer: Scorer) -> dict[str, float]:
    ranks.share_buffers(model)
    sums = Sums()
    with evaluating(model), torch.no_grad():
        for data in feed.start():
            batch = unpack(data, scorer.device)
            with advice_on_memory(batch.size):
                _, own = scorer(model, batch)
            require_finite(own, batch, feed.dataset, feed.take_indices(), "in validation")
            sums = sums.plus(own)
    return scorer.means(Sums(*ranks.add_up(sums)), "validate")


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each part has its own mode again, where `model.train()` would give all the same."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
