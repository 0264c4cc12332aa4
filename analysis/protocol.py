"""How a curve was measured. None stands for not known."""

from dataclasses import dataclass
from typing import Literal

Returns = Literal["eval", "train"]
Alignment = Literal["centred", "trailing", "leading"]
RETURN_WORDS = {"eval": "evaluation returns", "train": "training returns", None: "returns of unstated kind"}


@dataclass(frozen=True)
class Smoothing:
    """Each published value is the mean of `points` returns that lie `spacing` steps apart."""

    points: int
    spacing: int
    alignments: tuple[Alignment, ...] = ("trailing",)
    """Where the window may lie relative to its step. There are several where the source does not tell."""
    skip: int = 0
    """How many leading values have an incomplete window."""

    def __str__(self) -> str:
        alignment = self.alignments[0] if len(self.alignments) == 1 else "alignment unknown"
        return f"mean over {self.points * self.spacing:,} steps ({alignment})"


@dataclass(frozen=True)
class Protocol:
    returns: Returns | None = None
    obs: str | None = None
    action_repeat: int | None = None
    smoothing: Smoothing | None = None
    budget: int | None = None
    """The last step that counts when the curve serves as a reference."""
