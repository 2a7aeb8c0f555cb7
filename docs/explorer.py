"""Takes explorer.png, the picture of `suffice serve --demo`, with the system's Chromium."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

COMMAND = [sys.executable, "-m", "suffice", "serve", "--demo", "--port", "0"]

with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True) as server:
    try:
        address = next(found[0] for line in server.stderr if (found := re.search(r"http\S+", line)))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1200, "height": 1020})
            page.goto(f"{address}#vary=income")
            expect(page.get_by_role("button", name="Verify")).to_have_count(3)
            page.wait_for_load_state("networkidle")
            picture = Image.open(io.BytesIO(page.screenshot()))
        picture.convert("RGB").quantize().save(Path(__file__).with_suffix(".png"), optimize=True)
    finally:
        server.terminate()
