"""The example page classifies a chosen picture, in headless Chromium."""

import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from torch import nn

import tfops
from savedmodels.web_page.recipe import IMAGENET_MEAN, IMAGENET_STD, write_site

LABELS = ["red", "<b>green</b>", "blue"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]


@pytest.fixture(scope="module")
def module():
    """It tells which colour is strongest."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()).requires_grad_(False)
    module[0].weight.copy_(torch.eye(3)[:, :, None, None] / 9 + torch.randn(3, 3, 3, 3) / 100)
    return module


@pytest.fixture(scope="module")
def address(module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    frame = np.random.default_rng(0).integers(0, 256, (1, 24, 32, 3), np.uint8)
    write_site(folder, module, tfops.Image(frame, IMAGENET_MEAN, IMAGENET_STD), LABELS)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
def test_the_page_shows_pytorchs_probabilities(module, address, tmp_path):
    pixels = np.random.default_rng(1).integers(0, [120, 200, 160], (24, 32, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "leaf.png")
    Image.new("RGB", (300, 500), "red").save(tmp_path / "rose.jpg")
    (tmp_path / "notes.png").write_text("no picture")
    x = (torch.from_numpy(pixels) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    expected = module(x.permute(2, 0, 1)[None])[0].softmax(0)

    with sync_playwright() as playwright:
        for place, flags in {"the CPU": ["--disable-gpu"], "WebGPU": WEBGPU}.items():
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*QUIET, *flags])
            page = browser.new_page()
            page.goto(address)
            status, picture = page.get_by_role("status"), page.get_by_label("Picture")
            expect(status).to_have_text("Choose a picture.", timeout=120_000)

            picture.set_input_files(tmp_path / "leaf.png")
            expect(status).to_have_text(f"Classified leaf.png on {place}.", timeout=120_000)
            expect(page.get_by_role("listitem").first).to_contain_text("<b>green</b>")
            shares = [float(text.removesuffix("%")) / 100 for text in page.locator("li span").all_inner_texts()]
            np.testing.assert_allclose(shares, expected.sort(descending=True)[0], atol=0.002)

            picture.set_input_files(tmp_path / "notes.png")
            expect(status).to_contain_text("Could not classify notes.png")
            picture.set_input_files(tmp_path / "rose.jpg")
            expect(page.get_by_role("listitem").first).to_contain_text("red")
            browser.close()
