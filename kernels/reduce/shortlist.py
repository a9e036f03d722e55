"""The few configs that a range's study tries at one of its samples."""

from typing import Any

from tuner.kernel import largest

from .layout import Share, Walk

# Workgroup sizes and items.
LOOPING = {(64, 4), (256, 8), (256, 32), (256, 128)}
# The same with columns, which leave fewer lanes to a row.
SHORT_ROWS = {(64, 4, 4), (256, 8, 8), (256, 8, 64)}
HELD = {(128, 4), (128, 8), (128, 16), (64, 16)}
LEAST_ITEMS, MOST_HELD = 4, 32
# Longer rows get a large workgroup each.
LONG_ROW = 2048
# Shorter rows gain nothing from a shader of their own.
LEAST_ROW = 16


def sharing(config: Any) -> tuple[int, int, int]:
    return config["WORKGROUP_SIZE"], config["ITEMS"], config["COLUMNS"]


def columns_for(route: Walk, most: int) -> int:
    return min(most, 1 << (largest(route.units) - 1).bit_length())


def loops_well(route: Walk, config: Any) -> bool:
    threads, items, columns = sharing(config)
    if not route.row:
        return columns in (columns_for(route, 16), columns_for(route, 64))
    return columns == 1 or (threads, items, columns) in SHORT_ROWS


def holds_well(route: Walk, part: Share, config: Any, elements: int) -> bool:
    """For Softmax's held variants, on rows of so many elements."""
    threads, items, columns = sharing(config)
    if not route.row:
        return threads == 128 and part.lanes == columns == 1
    # Ragged vectors are stored element by element. With four to a load, single elements are twice as fast.
    if route.ragged_row and route.width == 4:
        return False
    is_spare = items > LEAST_ITEMS and 2 * part.span <= part.lanes * items
    if is_spare or part.span * route.width >= 2 * max(elements, LEAST_ROW):
        return False
    if elements > LONG_ROW:
        return threads == part.lanes >= 256
    is_even = items <= max(part.lanes, LEAST_ITEMS) and items * route.width <= MOST_HELD
    return (threads, items) in HELD and is_even and config["REDUCER"] == "tree"
