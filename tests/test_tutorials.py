"""Training scripts in the manner of common tutorials, with nothing changed but the loader.

With no random transforms, or in a dataset of the user's own, the trained weights must be the very same.
"""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import MEAN, STD, assert_same
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torchvision import datasets, models, transforms

import feedline


def train(model, loaders, loss=nn.functional.cross_entropy):
    optimiser = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.01, momentum=0.9)
    scores = []
    for _ in range(2):
        for phase, loader in loaders.items():
            model.train(phase == "train")
            total = 0.0
            for inputs, targets in loader:
                with torch.set_grad_enabled(phase == "train"):
                    value = loss(model(inputs), targets)
                if phase == "train":
                    optimiser.zero_grad(), value.backward(), optimiser.step()
                total += value.item() * inputs.size(0)
            scores.append(total / len(loader.dataset))
    return model.state_dict(), scores


def transfer_learning(DataLoader, photos):
    steps = [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    parts = torch.utils.data.random_split(datasets.ImageFolder(photos, transforms.Compose(steps)), [16, 8])
    loaders = {
        name: DataLoader(part, batch_size=8, shuffle=True, num_workers=2)
        for name, part in zip(("train", "val"), parts, strict=True)
    }
    next(iter(loaders["train"]))
    model = models.shufflenet_v2_x0_5().requires_grad_(False)
    model.fc = nn.Linear(model.fc.in_features, 3)
    return train(model, loaders)


def cifar(DataLoader, photos):
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)
    dataset.data, dataset.targets = np.random.randint(0, 256, (40, 32, 32, 3), np.uint8), [*range(10)] * 4
    dataset.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5,) * 3, (0.5,) * 3)])
    dataset.target_transform = lambda y: torch.zeros(10).scatter_(0, torch.tensor(y), value=1)
    model = nn.Sequential(
        nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Dropout(), nn.Linear(294, 10)
    )
    return train(model, {"train": DataLoader(dataset, batch_size=4, shuffle=True)})


def mnist(DataLoader, photos):
    class Digits(torch.utils.data.Dataset):
        def __init__(self):
            self.rows = np.random.randint(0, 256, (40, 784), np.uint8)
            steps = [transforms.ToPILImage(), transforms.RandomRotation(10), transforms.ToTensor()]
            self.transform = transforms.Compose([*steps, transforms.Normalize((0.1307,), (0.3081,))])

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.transform(self.rows[index].reshape(28, 28, 1)), index % 10

    model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(784, 10))
    return train(model, {"train": DataLoader(Digits(), 16, shuffle=True, drop_last=True)})


def segmentation(DataLoader, photos):
    class Masks(torch.utils.data.Dataset):
        def __init__(self):
            self.paths = sorted(photos.glob("*/*"))
            self.geometry = transforms.Compose(
                [transforms.RandomCrop(32), transforms.RandomAffine(20), transforms.PILToTensor()]
            )

        def __len__(self):
            return len(self.paths)

        def __getitem__(self, index):
            image, seed = Image.open(self.paths[index]), random.getrandbits(32)
            torch.manual_seed(seed)
            pixels = self.geometry(image)
            torch.manual_seed(seed)
            mask = self.geometry(image.getchannel(0).point(lambda level: level // 128).convert("P"))
            assert torch.equal(mask[0], pixels[0] // 128)
            return pixels / 255, mask[0].long()

    return train(nn.Conv2d(3, 2, 3, padding=1), {"train": DataLoader(Masks(), 6, shuffle=True)})


def text(DataLoader, photos):
    def collate(samples):
        ids, labels = zip(*samples, strict=True)
        return pad_sequence([torch.tensor(row) for row in ids], batch_first=True), torch.tensor(labels)

    sentences = [(random.choices(range(1, 50), k=random.randint(2, 9)), n % 2) for n in range(40)]
    loader = DataLoader(sentences, 8, shuffle=True, collate_fn=collate, num_workers=1)
    return train(nn.Sequential(nn.EmbeddingBag(50, 8, padding_idx=0), nn.Linear(8, 2)), {"train": loader})


@pytest.mark.parametrize("script", [transfer_learning, cifar, mnist, segmentation, text])
@pytest.mark.usefixtures("forking")
def test_changing_the_import_changes_nothing_else(script, photos):
    results = []
    for kind in (feedline.DataLoader, torch.utils.data.DataLoader):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        results.append(script(kind, photos))
    assert_same(*results)
