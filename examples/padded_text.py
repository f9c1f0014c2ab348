"""Sentences of different lengths: padded in each batch, with the padding masked out in the model."""

import random

import torch
from torch import nn

import feedline


class MeanOfWords(nn.Module):
    def __init__(self, words, classes, pad_id):
        super().__init__()
        self.pad_id = pad_id
        self.embedding, self.head = nn.Embedding(words, 16), nn.Linear(16, classes)

    def forward(self, ids):
        # Without the mask, a sentence's score would depend on the longest one in its batch.
        mask = (ids != self.pad_id).unsqueeze(-1)
        return self.head((self.embedding(ids) * mask).sum(1) / mask.sum(1).clamp(min=1))


def generate(count):
    rng = random.Random(0)
    opinions = {"good": ["fresh", "tasty", "friendly"], "bad": ["cold", "stale", "late"]}
    filler = ["the", "soup", "bread", "waiter", "was", "really", "today", "and"]
    labels = rng.choices(list(opinions), k=count)
    reviews = [" ".join([*rng.choices(filler, k=rng.randint(1, 9)), rng.choice(opinions[label])]) for label in labels]
    return {"review": reviews, "opinion": labels}


def main():
    torch.manual_seed(0)
    reviews = feedline.TextDataset(generate(400), text="review", label="opinion")  # or a CSV file's path
    train, val = feedline.split(reviews, [0.8, 0.2])  # The vocabulary is learnt from the training part alone.

    # Batches of similar lengths need less padding.
    loader = feedline.DataLoader(train, batch_sampler=feedline.LengthBatchSampler(train, 32))
    print("batch shapes:", [tuple(ids.shape) for ids, labels in loader][:4])

    model = MeanOfWords(len(train.vocabulary), len(train.classes), train.pad_id)
    history = feedline.fit(model, loader, val, epochs=6, lr=0.03)
    print(f"validation accuracy: {history[-1]['val_accuracy']:.0%}")


if __name__ == "__main__":
    main()
