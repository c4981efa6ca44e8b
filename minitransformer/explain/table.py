"""Rows that a program can read and a person can print."""

from typing import Any

from ..data.text import printable


class Table(list[dict[str, Any]]):
    """A list of dicts, all with the same keys, which prints as aligned columns."""

    def __repr__(self) -> str:
        if not self:
            return "(no rows)"
        columns = []
        for name in self[0]:
            values = [row[name] for row in self]
            cells = [printable(x) for x in (name, *map(cell, values))]
            numeric = all(isinstance(value, int | float) for value in values)
            width = max(map(len, cells))
            columns.append([c.rjust(width) if numeric else c.ljust(width) for c in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
