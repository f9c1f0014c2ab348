"""One small CNN trained from several seeds through both loaders, which draw different crops and flips."""

import argparse
import statistics

import torch
from loading import normalised
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import feedline


def accuracy(kind, folder, seed, epochs):
    augmented = ImageFolder(
        folder, normalised(transforms.RandomResizedCrop(32, (0.5, 1)), transforms.RandomHorizontalFlip())
    )
    plain = ImageFolder(folder, normalised(transforms.Resize((32, 32))))
    train = kind(feedline.Subset(augmented, [n for n in range(len(plain)) if n % 4]), 50, shuffle=True)
    test = kind(feedline.Subset(plain, range(0, len(plain), 4)), 250)
    torch.manual_seed(seed)
    blocks = [(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 16), (16, 32), (32, 64))]
    model = nn.Sequential(
        *(layer for block in blocks for layer in block), nn.Flatten(), nn.Linear(1024, len(plain.classes))
    )
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.004, epochs * len(train))
    for _ in range(epochs):
        for images, labels in train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
            schedule.step()
    model.eval()
    return 100 * sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test) / len(test.dataset)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a class folder, such as CIFAR-10 as files")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    for name, kind in (("torch", torch.utils.data.DataLoader), ("feedline", feedline.DataLoader)):
        scores = [accuracy(kind, options.folder, seed, options.epochs) for seed in range(options.seeds)]
        print(f"{name}: {statistics.mean(scores):.1f}% ± {statistics.stdev(scores):.1f}", scores)
