"""What only a browser shows: a saved notebook without its kernel, and the report on a phone."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.made_up import result, run

TOKEN, PATIENCE = "only-this-test", 90  # seconds, which only a failure uses up
RIVALS = result(
    run("Quick", read=10),
    run("Lean", bytes_each=20),
    run("Quick", 4_000, read=10),
    run("Lean", 4_000, bytes_each=20),
)
CELLS = [
    """import pathlib, time
from keylab.lab.progress import progress_bar
with progress_bar(2) as bar:
    while not pathlib.Path("seen").exists():
        bar.set_description("working")
        time.sleep(0.1)""",
    'import keylab\nrivals = keylab.load("saved.json")',
    'rivals.what_if(report="my #1.html")',
]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not program:
        if os.environ.get("CI"):
            pytest.fail("there is no chromium on PATH")
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab over `tmp_path`, with none of the user's settings."""
    own = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        f"--IdentityProvider.token={TOKEN}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LanguageServerManager.autodetect=False",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | own) as server:
        try:
            wait_for(lambda: list(tmp_path.glob("RUNTIME/jpserver-*-open.html")))  # written last
            (facts,) = tmp_path.glob("RUNTIME/jpserver-*.json")
            yield json.loads(facts.read_text())["url"]
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()


def command(page, name):
    page.evaluate("async name => { await jupyterapp.commands.execute(name) }", name)


def wait_for_the_kernel(page):
    page.wait_for_function(
        "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        " == 'idle'"
    )


def test_a_saved_notebook_agrees_with_its_panel_and_opens_clean_without_its_kernel(
    browser, lab, tmp_path
):
    RIVALS.save(tmp_path / "saved.json")
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "n.ipynb")
    page = browser.new_page(viewport={"width": 1400, "height": 1600})
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(f"{lab}lab/tree/n.ipynb?token={TOKEN}")
    wait_for_the_kernel(page)
    outputs = page.locator(".jp-OutputArea")
    pictures = outputs.locator("img").filter(visible=True)

    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    expect(outputs.first).to_contain_text("working")
    (tmp_path / "seen").touch()
    page.get_by_label("memory ceiling").fill("100kB")
    page.keyboard.press("Enter")
    expect(page.locator(".keylab-copy")).to_contain_text("Pick Lean")
    expect(page.locator(".keylab-panel")).to_contain_text("Pick Lean")
    expect(pictures).to_have_count(1)
    page.get_by_label("memory ceiling").fill("25G")
    page.keyboard.press("Enter")
    page.get_by_label("things").fill("1B")
    page.keyboard.press("Enter")
    expect(page.locator(".keylab-copy")).to_contain_text("Pick Lean at 1B things")
    page.get_by_role("link", name="my #1.html").click()
    expect(page.frame_locator(".jp-HTMLViewer iframe").locator(".lead")).to_contain_text("at 1B")
    page.get_by_role("tab", name="n.ipynb").click()

    def saved_picks():
        command(page, "docmanager:save")
        texts = [(tmp_path / name).read_text() for name in ("n.ipynb", "my #1.html")]
        return {pick for text in texts for pick in re.findall(r"<b>(Pick \w+ at \w+)", text)}

    assert saved_picks() == {"Pick Lean at 1B"}
    assert (
        "1.html</a>" not in (tmp_path / "n.ipynb").read_text()
    )  # the link would be dead elsewhere

    page.reload()
    wait_for_the_kernel(page)
    page.get_by_label("things").fill("500M")
    page.keyboard.press("Enter")
    expect(page.locator(".keylab-panel")).to_contain_text("Run this cell again")
    assert saved_picks() == {"Pick Lean at 1B"}
    command(page, "notebook:run-cell")
    expect(page.locator(".keylab-panel")).to_contain_text("Pick Lean at 500M")
    page.get_by_label("things").fill("600M")
    page.keyboard.press("Enter")
    expect(page.locator(".keylab-copy")).to_contain_text("Pick Lean at 600M")
    assert saved_picks() == {"Pick Lean at 600M"}

    command(page, "notebook:shutdown-kernel")
    page.reload()
    error = outputs.get_by_text("Error displaying widget")
    expect(error).to_be_attached()  # JupyterLab has given up on the widget
    expect(error).to_be_hidden()
    expect(pictures).to_have_count(1)
    assert pictures.evaluate("picture => picture.naturalWidth") == 1000
    bar, *_, panel = outputs.all_inner_texts()
    assert not bar.strip() and panel.strip().startswith("Pick Lean")


def test_the_report_fits_a_phone_and_its_labels_can_be_read(browser, tmp_path):
    RIVALS.report(tmp_path / "report.html")
    page = browser.new_page(viewport={"width": 390, "height": 800}, java_script_enabled=False)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    scales = page.evaluate("[...document.images].map(each => each.width / each.naturalWidth)")
    smallest_label = 8.5 / 72 * 200  # in the picture's own pixels
    assert scales and min(scales) * smallest_label >= 10
