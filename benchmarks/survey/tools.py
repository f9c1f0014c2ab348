"""The doctor and training."""

import contextlib
import io
import itertools
import tempfile
from time import perf_counter

import torch
from loaders import on_pillow, torch_loader
from row import Row, calling
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import feedline
from feedline.system.resources import usable_cores


def clean_vision(folder):
    from cleanvision import Imagelab

    with contextlib.redirect_stdout(io.StringIO()):
        Imagelab(data_path=str(folder), verbose=False).find_issues(verbose=False)


def _sums(samples):
    pixels = torch.cat([image.flatten(1) for image, _ in samples], 1)
    return torch.stack([pixels.sum(1), pixels.square().sum(1), torch.full((3,), pixels.shape[1])])


def statistics_by_hand(folder, workers):
    loader = torch.utils.data.DataLoader(ImageFolder(folder, T.ToTensor()), 8, num_workers=workers, collate_fn=_sums)
    total, squares, count = sum(sums.double() for sums in loader)
    return total / count, (squares / count - (total / count) ** 2).sqrt()


def tune_by_hand(dataset, seconds):
    """As many samples as each number of workers gives in the time."""
    for workers in (0, 1, usable_cores()):
        batches = itertools.chain.from_iterable(itertools.repeat(torch_loader(dataset, 16, workers)))
        next(batches)
        end = perf_counter() + seconds
        yield sum(1 for _ in itertools.takewhile(lambda _, end=end: perf_counter() < end, batches))


def doctor_rows(inputs):
    for case, name in (("50 photos", "50"), ("500 PNGs", "PNG")):
        folder = inputs.folder(name)
        yield Row("check", case, calling(feedline.check, folder), {"CleanVision": calling(clean_vision, folder)})
    yield Row("check", "100,000 thumbnails", calling(feedline.check, inputs.folder("thumbnails")), {})
    for case, name in (("50 photos", "50"), ("500 WebPs", "WebP"), ("100,000 thumbnails", "thumbnails")):
        folder = inputs.folder(name)
        others = {f"torch, {n} workers": calling(statistics_by_hand, folder, n) for n in (0, usable_cores())}
        yield Row("statistics", case, calling(feedline.statistics, folder), others)
    photos = on_pillow(inputs.folder("50"), 32)
    yield Row("trace", "one photo", calling(feedline.trace, photos, 0), {})
    yield Row("overfit", "an MLP on 32 photos", calling(lambda: feedline.overfit(mlp(3 * 32 * 32), photos)), {})
    ours = calling(lambda: feedline.tune(torch_loader(photos, 16, 0), workers=[0, 1, usable_cores()], seconds=0.5))
    yield Row("tune", "3 trials of 0.5 s", ours, {"a timing loop": calling(lambda: list(tune_by_hand(photos, 0.5)))})


def mlp(features):
    return nn.Sequential(nn.Flatten(), nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, 10))


def points(count):
    return torch.utils.data.TensorDataset(torch.rand(count, 20), torch.randint(10, (count,)))


def plain_pass(model, loader, optimizer=None):
    """The tutorials' loop, with its loss and accuracy."""
    losses = right = 0
    with torch.set_grad_enabled(optimizer is not None):
        for inputs, targets in loader:
            loss = nn.functional.cross_entropy(outputs := model(inputs), targets)
            losses, right = losses + loss.item() * len(targets), right + (outputs.argmax(1) == targets).sum().item()
            if optimizer:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    return losses, right


def plain_fit(model, dataset, epochs, workers=0):
    optimizer, loader = torch.optim.AdamW(model.parameters()), torch_loader(dataset, 64, workers)
    return [plain_pass(model, loader, optimizer) for _ in range(epochs)]


def with_model(make_dataset, features, function, **options):
    def prepare():
        model, dataset = mlp(features), make_dataset()
        return lambda: function(model, dataset, **options)

    return prepare


def logging_to(writer):
    def prepare():
        folder = tempfile.TemporaryDirectory()
        board, steps = writer(folder.name), itertools.count()

        def log(folder=folder):
            for step in itertools.islice(steps, 100):
                board.add_scalar("loss", 1 / (step + 1), step)
            board.flush()

        return log

    return prepare


def training_rows(inputs):
    for case, make, features, workers in (
        ("50 rows", lambda: points(50), 20, 0),
        ("20,000 rows", lambda: points(20_000), 20, 0),
        ("1,500 photos", lambda: on_pillow(inputs.folder("4:2:0"), 32), 3 * 32 * 32, usable_cores()),
    ):
        ours = with_model(make, features, feedline.fit, epochs=5, on_epoch=None)
        others = {"a plain loop": with_model(make, features, plain_fit, epochs=5, workers=workers)}
        yield Row("fit", f"an MLP, 5 epochs of {case}", ours, others)
        theirs = with_model(make, features, lambda model, data, n=workers: plain_pass(model, torch_loader(data, 64, n)))
        yield Row("evaluate", case, with_model(make, features, feedline.evaluate), {"a plain loop": theirs})
    yield Row("Board", "100 scalars", logging_to(feedline.Board), {"`SummaryWriter`": logging_to(SummaryWriter)})


def rows(inputs):
    return itertools.chain(doctor_rows(inputs), training_rows(inputs))
