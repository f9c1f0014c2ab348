import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from torchvision import datasets, transforms

import feedline
from feedline.doctor.findings import TITLES

NAME = "<img src=x onerror=document.title=1>&amp;\"'"
# The page allows no script, so a page around it looks inside.
INSPECTOR = """<iframe src="report.html" width="{width}"></iframe><pre></pre><script>
onload = () => {{ const page = frames[0].document; document.querySelector("pre").textContent = JSON.stringify({{
  text: page.body.textContent, verdict: page.querySelector("h1").textContent,
  pictures: [...page.images].map(image => [image.src.slice(0, 5), image.naturalWidth > 0]),
  tops: [...page.querySelectorAll(".copies img")].map(image => image.getBoundingClientRect().top),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth }}) }}</script>"""


@pytest.mark.parametrize("width", [380, 1200])
def test_the_page_in_chromium(own_photos, tmp_path, width):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    folder = (own_photos / "class0").rename(own_photos / NAME)
    shutil.copyfile(folder / "000.jpg", folder / f"{NAME}.jpg")
    recipe = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
    report = feedline.check(datasets.ImageFolder(own_photos, recipe))
    report.save(tmp_path / "report.html")
    (tmp_path / "outer.html").write_text(INSPECTOR.format(width=width))
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
    command = [chromium, *options, f"--user-data-dir={tmp_path}/profile", "--dump-dom", str(tmp_path / "outer.html")]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=90).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.S)[1]))
    assert seen["verdict"] == report.verdict and f"{NAME}.jpg" in seen["text"]
    assert len(seen["pictures"]) > 20 and all(picture == ["data:", True] for picture in seen["pictures"])
    assert len(seen["tops"]) == 2 and seen["tops"][0] == seen["tops"][1]
    assert seen["overflow"] <= 0


def test_the_page_stays_small_and_notebooks_get_it_whole(own_photos):
    for n in range(1500):
        (own_photos / "class0" / f"copy{n}.jpg").hardlink_to(own_photos / "class0" / "000.jpg")
    report = feedline.check(own_photos)
    assert len(report["duplicate"].samples) == 1501 and len(report.to_html()) < 300_000
    assert html.unescape(re.search('srcdoc="([^"]*)"', report._repr_html_())[1]) == report.to_html()


def test_the_manual_runs_and_lists_every_code(photos, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "doctor.md").read_text()
    assert all(f"`{code}`" in manual for code in TITLES)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "photos")
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], {})
    assert "Validation is random" in Path("report.html").read_text()
