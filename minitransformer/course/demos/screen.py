"""Pictures made of characters, which need no extra."""

from typing import Any

import numpy as np

SHADES = " ░▒▓█"
WIDTH, HEIGHT = 64, 16


def chart(x: Any, *curves: tuple[str, str, Any]) -> None:
    """Each curve is a mark, a name and its values. Later ones are drawn over earlier ones."""
    values = np.array([y for _, _, y in curves], float)
    low, high = values.min(), values.max()
    canvas = np.full((HEIGHT, WIDTH), " ")
    for (mark, _, _), y in zip(curves, values, strict=True):
        heights = np.interp(np.linspace(min(x), max(x), WIDTH), x, y)
        rows = np.interp(heights, [low, high], [HEIGHT - 1, 0]).round().astype(int)
        canvas[rows, np.arange(WIDTH)] = mark
    edges = {0: f"{high:.2f}", HEIGHT - 1: f"{low:.2f}"}
    for i, row in enumerate(canvas):
        print(f"{edges.get(i, ''):>7} |{''.join(row)}".rstrip())
    print(f"{'':8}{min(x):<8g}{max(x):>{WIDTH - 7}g}")
    print(f"{'':8}" + "    ".join(f"{mark} {name}" for mark, name, _ in curves))


def shaded(values: np.ndarray, marks: str = SHADES, wide: int = 2) -> list[str]:
    """A line for each row of numbers from 0 to 1."""
    levels = np.clip(values * (len(marks) - 1), 0, len(marks) - 1).round().astype(int)
    return ["".join(marks[level] * wide for level in row) for row in levels]


def side_by_side(pictures: dict[str, list[str]]) -> None:
    columns = [[title, *lines] for title, lines in pictures.items()]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        print("   ".join(map(str.ljust, row, widths)).rstrip())
