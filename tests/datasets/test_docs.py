import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from feedline.cli import app

PAGE = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text(encoding="utf-8")


def test_the_examples_run(own_photos, monkeypatch):
    monkeypatch.chdir(own_photos.parent)
    images = sorted(path.relative_to(own_photos) for path in own_photos.rglob("*.jpg"))
    files = {
        "labels.csv": ["file,kind,patient", *(f"{path},{path.parent},p{n % 6}" for n, path in enumerate(images))],
        "houses.csv": ["area,town,price", *(f"{50 + n},t{n % 3},{1000 * n}" for n in range(30))],
        "new_houses.csv": ["town,area", "t1,70"],
        "reviews.csv": ["review,stars", *(f"{'very ' * (n % 4)}good,{n % 5}" for n in range(30))],
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines))
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(code, names)
    assert names["new"][0][0].shape == names["table"][0][0].shape and len(names["mean"]) == 3
    for command in re.findall(r"^\$ feedline (.*)", PAGE, re.MULTILINE):
        assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0, command
