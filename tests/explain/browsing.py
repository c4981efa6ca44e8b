"""Fixtures that open the explorer's pages in a real Chromium."""

import pytest

from ..devices import missing

HOSTILE = "</script><img src=x onerror=alert(1)><!-- $script &amp; ${1} \"'"


@pytest.fixture(scope="module")
def browser():
    try:
        from docs import browser
    except ImportError:
        missing("needs a browser's driver: pip install playwright")
    if not browser.PROGRAM:
        missing("needs a browser: put chromium on the path")
    with browser.chromium() as running:
        yield running


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a Page or a file. Any error, dialogue or request fails the test."""
    problems, tabs = [], []

    def opened(page, width=1200, height=800, **options):
        path = page if hasattr(page, "as_uri") else tmp_path / f"{len(tabs)}.html"
        if path is not page:
            page.save(path)
        tabs.append(tab := browser.new_page(viewport={"width": width, "height": height}, **options))
        tab.set_default_timeout(20_000)
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, problems.append)
        tab.on("request", lambda x: x.url == path.as_uri() or problems.append(x.url))
        tab.goto(path.as_uri())
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert not problems


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def number(text):
    return float(text.replace("−", "-").replace("∞", "inf").rstrip("%"))


def cards(tab, part):
    """The numbers on screen, a list for each card."""
    figures = tab.locator(f"#step {part} figure").all()
    return [[number(x) for x in texts(figure, "td")] for figure in figures]


def heading(tab):
    return tab.locator("#step h2").text_content()


def go_to(tab, label):
    tab.locator(".box", has=tab.locator(f'text="{label}"')).click()


def fits_its_width(tab):
    panes = "[document.documentElement, ...document.querySelectorAll('header, main, #step')]"
    return tab.evaluate(f"{panes}.every(x => x.scrollWidth <= x.clientWidth)")


def is_in_view(tab, selector):
    """Whether its middle is on the screen, with nothing over it."""
    return tab.locator(selector).first.evaluate("""x => {
        const {left, right, top, bottom} = x.getBoundingClientRect();
        return x.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
    }""")
