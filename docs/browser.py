"""A headless Chromium, for the explorer's picture and its tests."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any

from playwright.sync_api import sync_playwright

PROGRAM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    with sync_playwright() as driver:
        flags = [*OFFLINE, "--disable-quic", "--disable-gpu", "--disable-smooth-scrolling"]
        with driver.chromium.launch(executable_path=PROGRAM, args=flags) as browser:
            yield browser
