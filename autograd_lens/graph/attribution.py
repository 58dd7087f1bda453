"""What each term of a loss and each sample of a batch adds to the gradient, as plain records."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from autograd_lens.errors import ArgumentError
from autograd_lens.graph.locations import Location


@dataclass(frozen=True, slots=True)
class Term:
    """One term of a step's loss. Its numbers include its weight, but no GradScaler's scale."""

    name: str
    """The user's variable, or else the term's expression."""
    location: Location | None
    value: float
    """NaN where the lens kept too little to tell."""
    grad_norm: float
    """Of its gradient for all trainable tensors together."""
    share: float
    """``grad_norm`` as a part of the sum over all terms."""
    modules: dict[str, float] = field(repr=False)
    """By module or loose tensor that it trains, the norm of its gradient there, largest first."""
    step: int = field(repr=False)
    index: int = field(repr=False)
    """Its place among the step's terms."""
    cosines: tuple[float, ...] = field(repr=False)
    """With each of the step's terms. NaN where either gradient is zero or not finite."""
    node: int | None = field(default=None, repr=False)
    """None for a term without a graph, such as a detached one."""
    caveat: str = field(default="", repr=False)
    """A sentence, if the step's terms do not add up to its gradient."""

    def cosine(self, other: Term) -> float:
        """1 where both gradients point the same way, -1 where they oppose each other."""
        is_sibling = isinstance(other, Term) and other.step == self.step
        if not is_sibling or len(other.cosines) != len(self.cosines):
            raise ArgumentError(
                f"cosine takes another row of the same t.terms(), not {other!r:.60}."
            )
        return self.cosines[other.index]


@dataclass(frozen=True, slots=True)
class Samples:
    """The size of the gradient that each sample of one step's batch sends."""

    step: int
    sizes: tuple[float, ...]
    """NaN or Inf for a sample whose gradient is not finite."""
    node: int
    """Where the gradient was split into samples."""
    origin: int
    """The node that first makes the gradient non-finite, or else enlarges it most."""
    caveat: str = ""
    """Sentences on what is approximate or left out. Empty if the sizes are exact and complete."""

    @property
    def worst(self) -> int:
        """The first sample that is not finite, or else the largest."""
        sizes = [math.inf if math.isnan(size) else size for size in self.sizes]
        return sizes.index(max(sizes))
