"""feedline's compiled loader against torch, DALI, FFCV and SPDL, in samples a second."""

import functools

import numpy as np
import peers
import torch
import torchvision
from harness import Target, Workload, main
from torchvision import transforms as v1
from torchvision.datasets import CIFAR10, ImageFolder
from torchvision.transforms import v2

import feedline
from feedline.bench.race import MEAN, STD
from feedline.system.resources import usable_cores


def ours(make_dataset, batch_size=64, **options):
    def prepare(folder):
        dataset = make_dataset(folder)
        return lambda: feedline.DataLoader(dataset, batch_size, shuffle=True, **options)

    return prepare


def theirs(make_dataset, batch_size=64, workers=0):
    def prepare(folder):
        options = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
        return functools.partial(torch.utils.data.DataLoader, make_dataset(folder), batch_size, **options)

    return prepare


def against_torch(make_dataset, batch_size=64, name="torch"):
    return {
        **{f"{name}, {n} workers": theirs(make_dataset, batch_size, n) for n in (0, usable_cores())},
        "feedline": ours(make_dataset, batch_size),
    }


def normalised(*steps):
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])


def folder_with(*steps):
    return lambda folder: ImageFolder(folder, normalised(*steps))


training = folder_with(v1.RandomResizedCrop(224), v1.RandomHorizontalFlip())


def training_v2(folder):
    """torchvision's fastest form: it decodes to a tensor and stays in uint8 for as long as it can."""
    steps = [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, True),
        v2.Normalize(MEAN, STD),
    ]
    return ImageFolder(folder, v2.Compose(steps), loader=functools.partial(torchvision.io.decode_image, mode="RGB"))


def cifar(folder=None, transform=None):
    """torchvision's class over random pixels, which cost the same as real ones once they are in memory."""
    dataset = CIFAR10.__new__(CIFAR10)
    rng = np.random.default_rng(0)
    dataset.data, dataset.targets = (
        rng.integers(0, 256, (50_000, 32, 32, 3), np.uint8),
        rng.integers(0, 10, 50_000).tolist(),
    )
    dataset.transform, dataset.target_transform = transform, None
    return dataset


def rows(folder):
    return torch.utils.data.TensorDataset(torch.rand(200_000, 64), torch.randint(10, (200_000,)))


WORKLOADS = {
    "training": Workload(
        "photos",
        {
            "SPDL": peers.spdl,
            "DALI": peers.dali,
            "FFCV JPEG": peers.ffcv_photos("jpg"),
            "FFCV raw": peers.ffcv_photos("raw"),
            "torch v2": theirs(training_v2, workers=usable_cores()),
            **against_torch(training, name="torch v1"),
        },
        [
            Target(4, "FFCV raw"),
            Target(17, "torch v1"),
            Target(2, "torch v1", "first_epoch"),
            Target(1.3, "DALI", "first_epoch"),
        ],
    ),
    "validation": Workload(
        "photos", against_torch(folder_with(v1.Resize(256), v1.CenterCrop(224))), [Target(40, "torch")]
    ),
    "jitter": Workload(
        "photos",
        against_torch(folder_with(v1.Resize((224, 224)), v1.RandomHorizontalFlip(), v1.ColorJitter(0.2, 0.2))),
        [Target(20, "torch")],
    ),
    "banknotes": Workload(
        "banknotes", against_torch(folder_with(v1.Resize((32, 32)), v1.RandomCrop(32, 4)), 16), [Target(100, "torch")]
    ),
    "cifar": Workload(
        None,
        {
            "FFCV": lambda folder: peers.ffcv_cifar(cifar()),
            **against_torch(
                functools.partial(cifar, transform=normalised(v1.RandomCrop(32, 4), v1.RandomHorizontalFlip())), 128
            ),
        },
        [Target(20, "torch"), Target(2, "FFCV")],
    ),
    "tensors": Workload(None, against_torch(rows, 256), [Target(10, "torch")]),
}

if __name__ == "__main__":
    main(WORKLOADS, __doc__)
