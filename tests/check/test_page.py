import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

import aidge_onnx as ax
from tests.support.faults import scaled, spoil

HOSTILE = '</td></svg><script>document.title = "broken"</script><img src=x>$rows'
PROBE = """<script>
  const names = () => Array.from(document.querySelectorAll("tbody tr"), row => row.cells[1].textContent);
  const sortBy = title => [...document.querySelectorAll("th")].find(th => th.textContent == title).click();
  const seen = {title: document.title, images: document.images.length, plain: names()};
  sortBy("Isolated"); seen.worst = names();
  sortBy("Depth"); sortBy("Depth"); seen.shallowest = names();
  const box = document.querySelector("#graph .fault rect"), dot = document.querySelector("#plot .fault circle");
  seen.colours = [getComputedStyle(box).stroke, getComputedStyle(dot).fill];
  seen.dots = document.querySelectorAll("#plot circle").length;
  document.body.textContent = encodeURIComponent(JSON.stringify(seen));
</script>"""


@pytest.fixture
def page(scratch_registry):
    spoil(ax.ops.Softmax, "mine", scaled(1.01))
    graph = ax.load_onnx("models/digits_cnn.onnx")
    graph.nodes[-1].name = HOSTILE
    return ax.compare(graph, backend="mine").to_html()


def test_the_page_needs_nothing_else(page):
    assert not re.search(r"https?:|<link|<img|<script src", page) and page.count("<script>") == 1


def test_the_page_draws_and_sorts_in_a_browser(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    (file := tmp_path / "page.html").write_text(page.replace("</body>", f"{PROBE}</body>"), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, file.as_uri()], capture_output=True, text=True, check=True).stdout
    seen = json.loads(unquote(re.search(r"<body>(\S*)", dom)[1].split("<")[0]))
    assert seen["title"] == "FAULT: digits_cnn" and seen["images"] == 0
    assert seen["plain"][-1] == seen["worst"][0] == HOSTILE and seen["shallowest"] == seen["plain"]
    assert seen["colours"] == ["rgb(216, 48, 47)"] * 2 and seen["dots"] == len(seen["plain"])
