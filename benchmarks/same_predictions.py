"""Does a pretrained model see the same data through both loaders? Downloads resnet18.a1_in1k through timm."""

import argparse

import timm
import torch
from torchvision.datasets import ImageFolder

import feedline

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a class folder")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = ImageFolder(parser.parse_args().folder, transform)
    ours = feedline.DataLoader(dataset, 32)
    print(ours.explain())
    same_pixels = same_class = 0
    with torch.inference_mode():
        for (a, _), (b, _) in zip(ours, torch.utils.data.DataLoader(dataset, 32), strict=True):
            same_pixels += int((a == b).flatten(1).all(1).sum())
            same_class += int((model(a).argmax(1) == model(b).argmax(1)).sum())
    print(f"of {len(dataset)} images, {same_class} get the same top-1 (target: 99%) and {same_pixels} are identical")
