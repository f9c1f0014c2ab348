import pickle

import pytest
import torch
from support import epochs
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

import feedline

MIXES = [
    v2.MixUp(num_classes=3),
    v2.CutMix(num_classes=3),
    v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)]),
]


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("count", [1, 5])
def test_on_a_batch(mix, count):
    images, labels = torch.rand(count, 3, 150, 130), torch.randint(3, (count,))
    untouched, fast = images.clone(), pickle.loads(pickle.dumps(feedline.compile(mix)))
    for seed, inputs in enumerate([(images, labels), ([images, labels],), ({"image": images, "label": labels},)]):
        torch.manual_seed(seed)
        ours = fast(*inputs)
        torch.manual_seed(seed)
        torch.testing.assert_close(ours, mix(*inputs))
    assert torch.equal(images, untouched)
    with pytest.raises(ValueError, match="4 dims"):
        fast(images[0], labels)


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("kind", [feedline.DataLoader, data.DataLoader])
def test_as_a_collate_function(mix, kind, photos):
    folder = datasets.ImageFolder(
        photos, v2.Compose([v2.Resize((90, 80)), v2.ToImage(), v2.ToDtype(torch.float32, True)])
    )
    for dataset in (folder, list(folder)):
        theirs = data.DataLoader(dataset, 5, True, collate_fn=lambda samples: mix(*data.default_collate(samples)))
        torch.testing.assert_close(epochs(kind(dataset, 5, True, collate_fn=feedline.compile(mix))), epochs(theirs))
