"""What must hold of a page at any width."""


def assert_all_in_view(page):
    """Neither beyond the screen's edge, nor in a table that scrolls sideways."""
    rights = page.locator("main td").evaluate_all(
        "cells => cells.map(one => one.getBoundingClientRect().right)"
    )
    assert max(*rights, page.evaluate("document.documentElement.scrollWidth")) <= page.viewport_size["width"]
