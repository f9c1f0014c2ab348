"""Imports and commands, each in a new process, beside the short script that one would write instead."""

import re
import subprocess
import sys
import tempfile
import urllib.request

from row import Row, calling

_TORCHVISION = "import sys, torch; from torchvision import datasets, transforms as T\n"
FIRST_BATCH = f"""{_TORCHVISION}from {{}} import DataLoader
photos = datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(224), T.ToTensor()]))
next(iter(DataLoader(photos, 8, True)))
"""
CHECK = (
    "import sys; from cleanvision import Imagelab; lab = Imagelab(sys.argv[1]); lab.find_issues(); print(lab.issues)"
)
STATS = f"""{_TORCHVISION}
sums = sum(torch.stack([x.sum((1, 2)), x.square().sum((1, 2)), torch.full((3,), x[0].numel())]).double()
           for x, _ in datasets.ImageFolder(sys.argv[1], T.ToTensor()))
print(mean := sums[0] / sums[2], (sums[1] / sums[2] - mean**2).sqrt())
"""
SPLIT = """import sys, pathlib, pandas; from sklearn.model_selection import train_test_split
frame = pandas.DataFrame([(str(p), p.parent.name) for p in sorted(pathlib.Path(sys.argv[1]).glob("*/*"))])
for name, part in zip(("train", "val"), train_test_split(frame, test_size=0.2, stratify=frame[1])):
    part.to_csv(f"{name}.csv", index=False)
"""
_CLASSIFIER = f"""{_TORCHVISION}from feedline.training.classifier.models import Architecture
model = Architecture("small-cnn", False).build(10, 64, download=False)
def loader(crop, **options):
    photos = datasets.ImageFolder(sys.argv[1], T.Compose([T.Resize(73), crop, T.ToTensor()]))
    return torch.utils.data.DataLoader(photos, 64, num_workers=2, persistent_workers=True, **options)
"""
TRAIN = f"""{_CLASSIFIER}
batches, optimizer = loader(T.RandomResizedCrop(64), shuffle=True), torch.optim.AdamW(model.parameters(), fused=True)
for epoch in range(10):
    for images, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), "last.pt")
"""
PREDICT = f"""{_CLASSIFIER}
model.load_state_dict(torch.load(sys.argv[2], weights_only=True)["model"])
with torch.inference_mode():
    print([model.eval()(images).softmax(1).max(1) for images, _ in loader(T.CenterCrop(64))])
"""


def run(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    if result.returncode and not (result.returncode == 1 and "check" in arguments):  # 1 means that it found errors.
        raise RuntimeError(result.stderr.strip().splitlines()[-1:])


def script(source, *arguments):
    return calling(run, "-c", source, *arguments)


def command(*arguments):
    return calling(run, "-m", "feedline", *arguments)


def until_it_answers(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-m", *map(str, arguments), "--port", "0"], **pipes) as server:
        try:
            address = next(filter(None, (re.search(r"http://127.0.0.1:\d+", line) for line in server.stdout)))[0]
            urllib.request.urlopen(address).read()
        finally:
            server.terminate()


def once_trained(inputs, contender):
    def prepare():
        if not (inputs.root / "run").exists():
            run("-m", "feedline", "train", inputs.folder("50"), "--no-check", "--out", inputs.root / "run")
        return contender()

    return prepare


def rows(inputs):
    few, trained = inputs.folder("50"), inputs.root / "run"
    yield Row("import feedline", "", script("import feedline"), {"`import torch`": script("import torch")})
    ours, theirs = (script(f"from {module} import DataLoader") for module in ("feedline", "torch.utils.data"))
    yield Row("DataLoader", "importing it", ours, {"torch": theirs})
    ours, theirs = (script(FIRST_BATCH.format(module), few) for module in ("feedline", "torch.utils.data"))
    yield Row("DataLoader", "a new process, to its first batch", ours, {"torch": theirs})
    others = {"`tensorboard --help`": calling(run, "-m", "tensorboard.main", "--help")}
    yield Row("feedline --help", "", command("--help"), others)
    for case, folder in (("50 photos", few), ("1,500 photos", inputs.folder("4:2:0"))):
        yield Row("feedline check", case, command("check", folder), {"CleanVision": script(CHECK, folder)})
        yield Row("feedline stats", case, command("stats", folder), {"torchvision": script(STATS, folder)})
        ours = command("train", folder, "--val", 0, "--test", 0, "--ignore", "label-conflict")
        yield Row("feedline train", case, ours, {"a plain loop": script(TRAIN, folder)})
        ours, theirs = command("predict", trained, folder), script(PREDICT, folder, trained / "best.pt")
        yield Row("feedline predict", case, once_trained(inputs, ours), {"a plain loop": once_trained(inputs, theirs)})
    for case, folder in (("50 photos", few), ("100,000 thumbnails", inputs.folder("thumbnails"))):
        ours = command("split", folder, "--val", 0.2, "--test", 0, "--out", "parts")
        yield Row("feedline split", case, ours, {"pandas, scikit-learn": script(SPLIT, folder)})
    ours = calling(until_it_answers, "feedline", "board", trained)
    theirs = calling(until_it_answers, "tensorboard.main", "--logdir", trained, "--host", "127.0.0.1")
    yield Row("feedline board", "to its first page", once_trained(inputs, ours), {"`tensorboard`": theirs})
    yield Row("feedline bench", "50 photos", command("bench", few), {})
    yield Row("feedline demo", "", command("demo"), {})
