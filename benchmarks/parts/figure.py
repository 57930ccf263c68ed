"""What a part reports."""

from __future__ import annotations

from dataclasses import dataclass

HEADINGS = "| Figure | afresh | Beside it | Goal | Met |\n|---|---:|---|---|---|"


class MeasurementError(Exception):
    """A figure could not be taken."""


@dataclass(frozen=True)
class Figure:
    what: str
    ours: float
    peer: str
    theirs: float
    unit: str
    # The goal is one of these, or neither.
    most: float | None = None
    most_ratio: float | None = None

    def row(self) -> str:
        ours, goal, is_met = self._show(self.ours), "", None
        if self.most is not None:
            goal, is_met = self._show(self.most), self.ours <= self.most
        elif self.most_ratio is not None:
            ratio = self.ours / self.theirs
            ours += f" ({ratio:.2f}x)"
            goal, is_met = f"{self.most_ratio:g}x", ratio <= self.most_ratio
        verdict = {None: "", True: "Yes", False: "**No**"}[is_met]
        cells = [self.what, ours, f"{self.peer}, {self._show(self.theirs)}", goal, verdict]
        return "| " + " | ".join(cells) + " |"

    def _show(self, value: float) -> str:
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return number + (self.unit if self.unit == "%" else f" {self.unit}")
