import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

import tiffin

pytestmark = pytest.mark.slow
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
LAPTOP_WIDTH, PHONE_WIDTH = 1280, 375


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    def fail_on_connect(*_):
        raise AssertionError("the demo used the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", fail_on_connect)
        return tiffin.demo(out=tmp_path_factory.mktemp("demo"))


def test_demo_runs_offline_and_links_every_report(demo):
    page = demo.report.read_text(encoding="utf-8")
    links = re.findall(r'href="([^"]+)"', page)
    assert "synthetic" in page
    assert len(links) == 8
    assert all(demo.report.parent.joinpath(link).is_file() for link in links)
    assert json.loads((demo.report.parent / "run/result.json").read_text())["verdict"]["outcome"] == "better"
    # Chance is 12.5%, and the stand-in teacher is trained for seconds.
    assert tiffin.evaluate(demo.report.parent / "model", demo.report.parent / "data/dishes").top1 > 30


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium or Chrome on the PATH")
def test_reports_open_with_verdict_and_fit_phone_width(demo):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        for width in (LAPTOP_WIDTH, PHONE_WIDTH):
            page.set_viewport_size({"width": width, "height": 700})
            for index in range(len(demo.stops)):
                page.goto(demo.report.as_uri())
                page.get_by_role("link").nth(index).click()
                page.wait_for_url(f"**/{demo.stops[index].page}")
                assert page.locator(".verdict").first.bounding_box()["y"] < 200, page.url
                assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
                loaded_images = page.evaluate(
                    "[...document.images].map(image => image.naturalWidth && image.alt)"
                )
                assert loaded_images and all(loaded_images), page.url
    assert not console_messages
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tiffin", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "matplotlib"}
