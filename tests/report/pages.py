"""Reads HTML as a parser does, and as Chromium does."""

import html
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
_MEASURE = """
const page = document.querySelector("iframe").contentDocument;
document.body.textContent = JSON.stringify({
  title: page.title,
  text: page.body.innerText,
  tags: [...new Set([...page.querySelectorAll("*")].map(element => element.localName))],
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  fetched: page.defaultView.performance.getEntriesByType("resource").length,
  curveWidth: page.querySelector(".curve .line").getBoundingClientRect().width,
});
"""


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self._texts = set(), [], []
        self.feed(source)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self._texts.append(data)


def chromium(page, *options):
    """What headless Chromium prints for a local file."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not on PATH; install it to test the report in a browser")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [program, *_QUIET.split(), *["--no-sandbox"] * is_root, profile, *options]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120, check=True)
    return done.stdout.decode()


def measured(path, width):
    """Facts about a page at some width, gathered by a page that frames it."""
    frame = path.with_name("frame.html")
    source = html.escape(path.read_text(encoding="utf-8"))
    frame.write_text(
        f'<meta charset="utf-8"><iframe width="{width}" srcdoc="{source}" '
        f'onload="{html.escape(_MEASURE)}"></iframe>',
        encoding="utf-8",
    )
    return json.loads(Page(chromium(frame, "--dump-dom")).text)
