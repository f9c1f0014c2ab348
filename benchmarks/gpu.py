"""ResNet-18 training steps a second under each loader, and feedline's own rate from 1 to 16 threads."""

import argparse
import functools
import tempfile
import time
from pathlib import Path

import torch
import torchvision
from loading import training

import feedline
from feedline.bench.photos import copy_epoch
from feedline.bench.timing import time_loader
from feedline.system.resources import usable_cores


def steps_per_second(loader, device):
    """For the first epoch and two later ones."""
    model = torchvision.models.resnet18().to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(batches):
        start = time.perf_counter()
        for images, labels in batches:
            with torch.autocast(device.type, torch.bfloat16):
                outputs = model(images.to(device, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(outputs.float(), labels.to(device, non_blocking=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # waits for the device
        return len(batches) / (time.perf_counter() - start)

    train([(torch.rand(loader.batch_size, 3, 224, 224), torch.zeros(loader.batch_size, dtype=torch.int64))] * 3)
    return ", ".join(f"{train(loader):.1f}" for _ in range(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--images", type=int, default=4096)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy_epoch(options.folder, Path(scratch), options.images)
        arguments = training(Path(scratch)), options.batch_size, True
        workers = {
            "num_workers": usable_cores(),
            "persistent_workers": True,
            "pin_memory": options.device.type == "cuda",
        }
        print("steps/s, torch:", steps_per_second(torch.utils.data.DataLoader(*arguments, **workers), options.device))
        print(
            "steps/s, feedline:",
            steps_per_second(feedline.DataLoader(*arguments, device=options.device), options.device),
        )
        for threads in (1, 2, 4, 8, 16):
            if threads <= usable_cores():
                timing = time_loader(functools.partial(feedline.DataLoader, *arguments, threads=threads))
                print(
                    f"{threads} threads: {timing.first_epoch:,.0f} images/s at first, then {timing.later_epochs:,.0f}"
                )
