"""Regression on a table with a text column and missing values."""

import csv
import random
import tempfile
from pathlib import Path

import torch
from torch import nn

import feedline


def mae(outputs, targets):
    return (outputs - targets).abs().mean()


def generate(file):
    rng, premiums = random.Random(0), {"harbour": 1.5, "hill": 0.5, "station": 0}
    with file.open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["area", "rooms", "district", "price"])
        for _ in range(500):
            area, district = rng.uniform(30, 200), rng.choice(list(premiums))
            rooms = round(area / 30) if rng.random() > 0.1 else ""
            rows.writerow([f"{area:.1f}", rooms, district, f"{area / 50 + premiums[district] + rng.gauss(0, 0.1):.2f}"])
    return file


def main(file):
    torch.manual_seed(0)
    # A list of columns gives targets of shape (batch, 1), like the model's outputs.
    houses = feedline.TableDataset(file, ["price"])
    train, val, test = feedline.split(houses, [0.7, 0.15, 0.15])  # Fill values and scales come from training alone.
    print("features:", train.feature_names)

    model = nn.Sequential(nn.Linear(len(train.feature_names), 32), nn.ReLU(), nn.Linear(32, 1))
    feedline.fit(model, train, val, loss=nn.MSELoss(), metric=mae, lr=0.02, batch_size=32, epochs=30, patience=3)
    print(f"test error: {feedline.evaluate(model, test, loss=nn.MSELoss(), metric=mae)['mae']:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(generate(Path(scratch, "houses.csv")))
