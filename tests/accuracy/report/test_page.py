"""The HTML report, as a real browser draws it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from accuracy_graphs import overflowing, with_trouble

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
NAME = "</script><img src=x onerror=\"document.title='run'\"><!--&amp;"

# Appended to the page: it uses the controls, then writes down what it saw.
VISITOR = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const column = (i) => all("tbody tr").map((row) => row.cells[i].textContent);
const seen = {title: document.title, images: all("img").length, order: column(0),
              verdict: all(".verdict")[0].innerText, faults: all("tr.fault").length,
              heading: all("h1")[0].textContent, ranges: all(".ranges a").length,
              outside: all(".ranges a .outside").map((bar) => bar.parentNode.textContent),
              limits: all(".ranges .limit").length,
              dots: all(".chart a circle").filter((dot) => dot.getBBox().width > 0).length,
              lines: all(".chart polyline").map((line) => line.points.length)};
all("th button")[3].click();
seen.descending = column(0);
all("th button")[3].click();
seen.ascending = column(0);
const fused = all("tr.fault details")[0];
fused.open = true;
setTimeout(() => {
  seen.group = fused.innerText;
  seen.bars = fused.querySelectorAll(".histogram rect").length;
  document.body.setAttribute("data-seen", JSON.stringify(seen));
}, 500);
</script>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_draws_sorts_and_keeps_names_as_text(command):
    model = with_trouble(overflowing)
    for node in model.graph.node:
        if node.name.startswith("huge"):
            node.name += NAME
    page = command.folder / "report.html"
    report = command("explain", model, "--precision", "fp16", "--html", page, status=1)
    assert not re.search(r"<link|<script[^>]* src|url\(|@import", page.read_text())

    page.write_text(page.read_text() + VISITOR)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--virtual-time-budget=2000",
        f"--user-data-dir={command.folder}/profile",
        "--dump-dom",
    ]
    # A browser cannot start with the sanitizer's library that `make sanitize` preloads.
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    shown = subprocess.run(
        [BROWSER, *flags, page.as_uri()],
        capture_output=True,
        env=environment,
        text=True,
        check=True,
        timeout=300,
    )
    seen = json.loads(html.unescape(re.search(r'<body data-seen="([^"]*)"', shown.stdout)[1]))

    kernels = report["kernels"]
    assert (seen["images"], seen["title"]) == (0, "Plumb: where the error comes from")
    assert NAME in report["first_fault"]
    assert report["first_fault"] in seen["verdict"]
    assert report["cure"]["text"] in seen["verdict"]
    assert (seen["heading"], seen["verdict"][:7]) == ("1.onnx", "Failed.")
    assert (seen["ranges"], seen["limits"]) == (len(report["ranges"]), 2)
    assert [title.split(",")[0] for title in seen["outside"]] == ["huge_positive"]
    assert seen["order"] == [str(i) for i in range(len(kernels))]
    assert seen["faults"] >= 1
    assert seen["dots"] == sum(bool(k["own"] and k["own"]["l2_error"]) for k in kernels)
    assert min(seen["lines"]) > 5
    errors = [-1 if k["own_error"] is None else k["own_error"] for k in kernels]
    assert [errors[int(i)] for i in seen["descending"]] == sorted(errors, reverse=True)
    assert [errors[int(i)] for i in seen["ascending"]] == sorted(errors)
    assert NAME in seen["group"]
    assert seen["bars"] == 11
