"""A progress bar that appears only once the work has taken a few seconds."""

import time
from typing import Any

PATIENCE = 3.0  # seconds


class Progress:
    """Until then it costs next to nothing, and does not even import tqdm."""

    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit, self.done = total, unit, 0
        self.due = time.monotonic() + PATIENCE
        self.bar: Any = None

    def update(self) -> None:
        self.done += 1
        if self.bar is not None:
            self.bar.update()
        elif time.monotonic() > self.due:
            from tqdm import tqdm

            options: Any = {"unit": self.unit, "leave": False, "mininterval": 0.5}
            self.bar = tqdm(total=self.total, initial=self.done, **options)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
