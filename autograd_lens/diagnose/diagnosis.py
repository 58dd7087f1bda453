"""Runs the rules over a recording and turns what they conclude into findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.describe import Description, Extras
from autograd_lens.capture.keeping import unobserved
from autograd_lens.capture.recording import Recording
from autograd_lens.diagnose.drafts import UNCHECKED, Draft, join_names, leaf_name, sentence
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.rules import RULES
from autograd_lens.diagnose.rules.wrong_backward import unchecked_functions, wrong_backward
from autograd_lens.diagnose.unboxed import why_unboxed
from autograd_lens.graph.findings import Finding, Place

Rule = Callable[[Facts], Iterable[Draft]]
_MOST_RELATED = 4
_SEVERITIES = ("error", "warning", "note")


class Diagnosis:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._drafts: list[Draft] = []
        self._checks: list[Draft] | None = None
        if recording.is_complete:
            with unobserved():
                for rule in RULES:
                    self._drafts += self._apply(rule)
        if names := unchecked_functions(recording):
            recording.note(f"{UNCHECKED} {join_names(names)}.")
        self.extras = Extras()
        for draft in self._drafts:
            for op, values in draft.untracked.items():
                self.extras.untracked.setdefault(op, []).extend(values)
            boxes = (draft.box, *draft.branch)
            self.extras.branches += [box for box in boxes if isinstance(box, LiveNode)]

    @cached_property
    def _facts(self) -> Facts:
        return Facts(self._recording)

    def findings(self, description: Description) -> list[Finding]:
        """The likeliest cause first."""
        checks = self._checks or []
        blamed = {draft.box for draft in checks if draft.severity != "note"}
        symptoms = ("zero-gradient", "vanishing", "exploding")
        others = [
            each for each in self._drafts if not (each.kind in symptoms and each.box in blamed)
        ]
        drafts = [*(each for each in checks if each.severity != "note"), *others]
        drafts += [each for each in checks if each.severity == "note"]
        drafts.sort(key=lambda draft: _SEVERITIES.index(draft.severity))
        found = [_finding(draft, description) for draft in drafts]
        description.add_sources(at for each in found for at in (each.location, *each.related))
        return found

    def verify(self, description: Description) -> list[Finding]:
        """The findings, with those of checking each custom Function's backward."""
        if self._checks is None:
            notes = self._recording.notes
            notes[:] = [note for note in notes if not note.startswith(UNCHECKED)]
            self._checks = self._apply(wrong_backward)
        return self.findings(description)

    def why(self, tensor: Tensor) -> str:
        """Whether the gradient reaches a tensor that has no box in the graph."""
        with unobserved():
            return why_unboxed(self._facts, self._drafts, tensor)

    def _apply(self, rule: Rule) -> list[Draft]:
        drafts = []
        try:
            with torch.no_grad():
                for draft in rule(self._facts):
                    drafts.append(draft)
                    self._facts.explained.update(draft.leaves)
        except Exception as failure:
            self._recording.failure = failure
            self._recording.note(
                f"The findings are incomplete after a fault in the lens ({failure!r}); "
                "please report it."
            )
        return drafts


def _finding(draft: Draft, description: Description) -> Finding:
    lines: dict[tuple[str, int], Place] = {}
    for each in draft.places:
        if each is not None:
            lines.setdefault((each.file, each.line), each)
    places = list(lines.values())
    ids = description.ids
    return Finding(
        draft.kind,
        draft.severity,
        sentence(draft.message),
        draft.fix,
        places[0] if places else None,
        places[1 : 1 + _MOST_RELATED],
        list(dict.fromkeys([*map(leaf_name, draft.leaves), *draft.tensors])),
        None if draft.box is None else ids.get(draft.box),
        [ids[box] for box in dict.fromkeys(draft.branch) if box in ids],
        draft.inferred,
    )
