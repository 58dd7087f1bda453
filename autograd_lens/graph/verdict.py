"""What the lens established about a trace, and the checks behind it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "inconclusive"]
CheckStatus = Literal["passed", "failed", "inconclusive", "skipped"]


@dataclass(frozen=True, slots=True)
class VerdictCheck:
    """One question that the lens asked. It is ``skipped`` where there was nothing to ask it of."""

    name: str
    status: CheckStatus
    detail: str
    """What was established; or why nothing was, and what would settle it."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """``passed`` only where the lens could see, and has evidence for every trainable tensor."""

    status: Status
    headline: str
    checks: list[VerdictCheck] = field(default_factory=list)
    can_verify: bool = False
    """Some custom backward is unchecked, which ``verify()`` would mend."""

    def __str__(self) -> str:
        return self.headline
