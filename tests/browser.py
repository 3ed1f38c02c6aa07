"""Reports in a real browser: what is clipped or leaves the page, on screen and on paper."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

WINDOW, SCROLL_BAR = 1000, 15
PRINTABLE = 703
"""A4's 210 mm less two margins of 12, in CSS pixels."""

_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_FLAGS += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]

_FAULTS = """() => {
  const faults = [], page = document.documentElement.clientWidth, range = document.createRange();
  const words = node => node.textContent.trim().replace(/\\s+/g, " ").slice(0, 50);
  const leaves = (inner, outer) => inner.left < outer.left - 1.5 || inner.right > outer.right + 1.5;
  const lines = () => new Set([...range.getClientRects()].filter(line => line.width).map(line => line.top)).size;
  for (const element of document.body.querySelectorAll("*")) {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element), tag = element.tagName;
    if (!box.width && !box.height) continue;
    if (leaves(box, {left: 0, right: page})) faults.push(`<${tag}> leaves the page: ${words(element)}`);
    if (style.overflowX != "visible" && element instanceof HTMLElement && tag != "IMG"
        && (element.scrollWidth > element.clientWidth + 1 || element.scrollHeight > element.clientHeight + 1))
      faults.push(`<${tag}> is clipped: ${words(element)}`);
  }
  for (const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); texts.nextNode();) {
    const text = texts.currentNode, parent = text.parentElement;
    if (!text.data.trim() || parent.closest("title")) continue;
    if (!parent.checkVisibility()) faults.push(`hidden: ${words(text)}`);
    range.selectNodeContents(text);
    const home = parent.closest("td, th, .card, figure, li, dd, body");
    if (leaves(range.getBoundingClientRect(), home.getBoundingClientRect()))
      faults.push(`text leaves its <${home.tagName}>: ${words(text)}`);
    if (/^\\s*[-+]?[\\d.,]{2,12}%?\\s*$/.test(text.data) && parent.closest("td, b") && lines() > 1)
      faults.push(`a figure is broken over lines: ${words(text)}`);
  }
  for (const heading of document.querySelectorAll("th")) for (const text of heading.childNodes)
    for (const word of text.data?.matchAll(/(?<!\\S)\\w{2,14}(?!\\S)/g) ?? []) {
      range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length);
      if (lines() > 1) faults.push(`a heading is broken inside a word: ${word[0]}`);
    }
  return faults;
}"""


@contextmanager
def open_page():
    """A tab of the chromium on PATH."""
    playwright = pytest.importorskip("playwright.sync_api")
    if missing := [name for name in ("chromium", "pdftotext") if not shutil.which(name)]:
        pytest.skip(f"not on PATH: {', '.join(missing)}")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS).new_page(offline=True)


def faults(page, html):
    """By medium. Folded sections are opened on screen, as a reader can; on paper they have to open by themselves."""
    page.set_content(html)
    found = {}
    for medium, width in (("print", PRINTABLE), ("screen", WINDOW - SCROLL_BAR)):
        page.emulate_media(media=medium)
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("open => document.querySelectorAll('details').forEach(own => own.open = open)", medium != "print")
        found[medium] = page.evaluate(_FAULTS)[:8]
    return {medium: own for medium, own in found.items() if own}


def printed(page, html):
    """The PDF, on the paper that the page itself asks for."""
    page.set_content(html)
    page.emulate_media(media="print")
    return page.pdf(prefer_css_page_size=True)


def words_of(pdf):
    """Poppler's XML, with the size of each sheet and the place of each word."""
    return subprocess.run(["pdftotext", "-bbox", "-", "-"], input=pdf, capture_output=True, check=True).stdout.decode()
