"""What must hold of a page at any width, in light and in dark."""

# The least contrast of any text with the colours behind it, and that text.
CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => {
    if (!e) return [];
    const { backgroundColor, backgroundImage } = getComputedStyle(e);
    return [...behind(e.parentElement), backgroundColor, ...(backgroundImage.match(/color\\(.*?\\)/) ?? [])];
  };
  return [...document.querySelectorAll("body *")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType == 3 && n.data.trim()))
    .map((e) => {
      const [a, b] = [luminance([getComputedStyle(e).color]), luminance(behind(e))];
      return [Math.max(a / b, b / a), e.textContent];
    }).sort((a, b) => a[0] - b[0])[0];
}"""


def assert_all_in_view(page):
    """Neither beyond the screen's edge, nor in a table that scrolls sideways."""
    rights = page.locator("main td").evaluate_all(
        "cells => cells.map(one => one.getBoundingClientRect().right)"
    )
    assert max(*rights, page.evaluate("document.documentElement.scrollWidth")) <= page.viewport_size["width"]
