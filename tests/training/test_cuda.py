"""Training and the doctor on a real GPU."""

import pytest
import torch
from support import assert_same, needs_cuda
from torch import nn
from torchvision import transforms as T
from typer.testing import CliRunner

import feedline
from feedline.cli import app

pytestmark = needs_cuda


def points(count=256):
    features = torch.randn(count, 4, generator=torch.Generator().manual_seed(0))
    return feedline.TensorDataset(features, features[:, :3].argmax(1))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 32), *middle, nn.Tanh(), nn.Linear(32, 3))


@pytest.mark.parametrize(("precision", "dtypes"), [("auto", 2), ("fp16", 2), ("fp32", 4)])
def test_fit_learns_at_each_precision(precision, dtypes):
    model, sizes = network(), set()
    model.register_forward_hook(lambda _, inputs, outputs: sizes.add((outputs.device.type, outputs.itemsize)))
    history = feedline.fit(model, points(), points(), epochs=12, lr=0.03, precision=precision, on_epoch=None)
    assert sizes == {("cuda", dtypes)} and history[-1]["val_accuracy"] > 0.9


def test_figures_are_those_of_the_cpu():
    options = {"epochs": 2, "batch_size": 50, "accumulate": 2, "precision": "fp32", "on_epoch": None}
    there, here = (feedline.fit(network(), points(), points(21), device=name, **options) for name in ("cuda", "cpu"))
    for name in ("train_loss", "train_accuracy", "val_loss", "val_accuracy"):
        assert there[name] == pytest.approx(here[name], rel=1e-4)


def test_a_resumed_run_drops_the_same_units(tmp_path):
    whole, parts = network(nn.Dropout()), network(nn.Dropout())
    torch.manual_seed(1)
    feedline.fit(whole, points(), epochs=3, on_epoch=None)
    torch.manual_seed(1)
    feedline.fit(parts, points(), epochs=1, checkpoints=tmp_path, on_epoch=None)
    torch.manual_seed(2)
    feedline.fit(parts, points(), epochs=3, checkpoints=tmp_path, resume=True, on_epoch=None)
    assert_same(parts.state_dict(), whole.state_dict())


def test_a_nan_names_its_sample_and_never_reaches_the_weights():
    data, model = points(), network()
    data.tensors[0][100, 2] = torch.nan
    with pytest.raises(FloatingPointError, match=r"infinite values:\n  sample 100\n"):
        feedline.fit(model, data, on_epoch=None)
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_running_out_of_memory_gives_advice():
    model = network()
    model.register_forward_hook(lambda *_: torch.empty(1 << 42, device="cuda"))
    with pytest.raises(torch.OutOfMemoryError, match="batch_size=32 with accumulate=2"):
        feedline.fit(model, points())


def test_a_model_trained_on_the_gpu_predicts_alike_on_the_cpu(shape_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = CliRunner().invoke(app, ["train", str(shape_photos), "--size", "32"], catch_exceptions=False)
    assert trained.exit_code == 0 and "cuda" in trained.output
    (run,) = (tmp_path / "runs").iterdir()
    predict = ["predict", str(run), str(shape_photos), "--device"]
    there, here = (CliRunner().invoke(app, [*predict, name]).output.splitlines() for name in ("cuda", "cpu"))
    assert len(there) >= 48 and [line.split()[:2] for line in there] == [line.split()[:2] for line in here]


def test_the_doctor_asks_for_pinning_only_where_there_is_none(photos):
    dataset = feedline.ImageFolder(photos, T.Compose([T.Resize((8, 8)), T.ToTensor()]))
    for options, asks in (({}, True), ({"pin_memory": True}, False), ({"device": "cuda"}, False)):
        assert ("loader-settings" in feedline.check(feedline.DataLoader(dataset, 4, True, **options))) == asks


def test_the_doctor_runs_a_model_on_its_gpu_and_sees_memory_grow_there():
    model, kept = network().cuda(), []
    state = torch.cuda.get_rng_state()
    assert feedline.overfit(model, points()) and "memory-growth" not in feedline.check(points(), model=model)
    assert torch.equal(state, torch.cuda.get_rng_state())
    model.register_forward_hook(lambda *_: kept.append(torch.ones(100_000, device="cuda")))
    (finding,) = (each for each in feedline.check(points(), model=model) if each.code == "memory-growth")
    assert "GPU memory" in finding.message
