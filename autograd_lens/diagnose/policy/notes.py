"""The three judgements: an alarm, a note that settles the matter, and a note that asks."""

from __future__ import annotations

from typing import Any

from autograd_lens.diagnose.observation import Judgement, Observation, Phrase


def alarm(observation: Observation) -> Judgement:
    backward = observation.backward_pass
    is_fatal = observation.raised or observation.kind == "non-finite"
    return Judgement("error" if is_fatal and not (backward and backward.guessed) else "warning")


def settled(key: str, **subjects: Any) -> Judgement:
    return Judgement("note", Phrase(f"intent.{key}", **subjects))


def asks(key: str, **subjects: Any) -> Judgement:
    return Judgement("note", Phrase(f"intent.{key}", **subjects), is_open=True)
