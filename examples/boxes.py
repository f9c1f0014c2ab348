"""Detection data: each image has its own number of boxes, so a batch needs a `collate_fn`."""

import random

import torch
from PIL import Image, ImageDraw
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedline


class Rectangles(feedline.Dataset):
    """White rectangles on black, from none to three in an image."""

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 16

    def __getitem__(self, index):
        rng, image = random.Random(index), Image.new("RGB", (160, 120))
        corners = [(rng.randrange(110), rng.randrange(80)) for _ in range(index % 4)]
        boxes = [(x, y, x + rng.randint(20, 50), y + rng.randint(20, 40)) for x, y in corners]
        for box in boxes:
            ImageDraw.Draw(image).rectangle(box, "white")
        coordinates = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)  # (0, 4) where there is none
        target = {
            "boxes": tv_tensors.BoundingBoxes(coordinates, format="XYXY", canvas_size=(image.height, image.width)),
            "labels": torch.ones(len(boxes), dtype=torch.int64),
        }
        return self.transform(image, target)  # One call, so that the boxes are flipped and scaled with the image.


def collate(samples):
    """Images are stacked, and targets stay a list, as torchvision's detectors take them."""
    images, targets = zip(*samples, strict=True)
    return torch.stack(images), list(targets)


def main():
    steps = [v2.RandomHorizontalFlip(), v2.Resize((96, 96)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    loader = feedline.DataLoader(Rectangles(v2.Compose(steps)), batch_size=4, collate_fn=collate)
    images, targets = next(iter(loader))
    print("images:", tuple(images.shape), "boxes:", [len(target["boxes"]) for target in targets])

    on_white = [
        image[0, int((top + bottom) / 2), int((left + right) / 2)] > 0.99
        for images, targets in loader
        for image, target in zip(images, targets, strict=True)
        for left, top, right, bottom in target["boxes"]
    ]
    print(f"{sum(on_white)} of {len(on_white)} boxes are on their rectangle")


if __name__ == "__main__":
    main()
