"""From an image file to a batch by hand, with the shape after each step, and then the same through the loader."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as T

import feedline

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def show(step, tensor):
    print(f"{step:<36} {tuple(tensor.shape)!s:<16} {tensor.dtype}")
    return tensor


def main(folder):
    files = [folder / "a.png", folder / "b.png"]
    for seed, file in enumerate(files):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)).save(file)

    # Pillow gives a size as (width, height). Arrays have the height first, and the channels last.
    hwc, other = (torch.from_numpy(np.array(Image.open(file))) for file in files)
    show("decoded, HWC", hwc)

    # Convolutions want the channels first. permute moves the axes; reshape gives that shape, but scrambles the pixels.
    chw = show("permute(2, 0, 1), CHW", hwc.permute(2, 0, 1))
    print("reshape gives the same pixels:", torch.equal(hwc.reshape(3, 40, 60), chw))

    # permute, slices and view share their memory, so writing to one changes the others. contiguous copies if it must.
    print("permute is a view:", chw.data_ptr() == hwc.data_ptr())
    print("contiguous is a view:", chw.contiguous().data_ptr() == hwc.data_ptr())

    # stack makes a new axis, and cat lengthens one that is there.
    pair = [chw, other.permute(2, 0, 1)]
    show("cat: one image of six channels", torch.cat(pair))
    batch = show("stack: a batch, NCHW", torch.stack(pair))
    batch = show("scaled to 0..1", batch / 255)

    # Broadcasting lines shapes up from the right, so a mean of shape (3,) would meet the width, not the channels.
    mean, std = show("the mean, ready to broadcast", MEAN.view(3, 1, 1)), STD.view(3, 1, 1)
    batch = show("normalised", (batch - mean) / std)
    show("each channel's mean", batch.mean(dim=(0, 2, 3)))
    show("flattened for a Linear layer", batch.flatten(1))

    images = feedline.ImageFolder(folder, T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)]))
    loaded, _ = next(iter(feedline.DataLoader(images, batch_size=2)))
    print("the loader gives the same:", torch.allclose(loaded, batch, atol=1e-6))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
