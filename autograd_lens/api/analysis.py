"""The work between a recording and what the user sees. It starts when first needed."""

from __future__ import annotations

from functools import cached_property

from autograd_lens.backward.checking.records import Check
from autograd_lens.backward.replay import run_own_pass
from autograd_lens.backward.scratch import neutral_modes
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.describe import Description
from autograd_lens.capture.recording import Recording
from autograd_lens.diagnose import reach
from autograd_lens.diagnose.diagnosis import Diagnosis
from autograd_lens.graph.collector import collector_paused
from autograd_lens.graph.findings import Finding
from autograd_lens.graph.verdict import Verdict


class Analysis:
    @collector_paused
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        with neutral_modes(grad=False):
            recording.link()
            for each in recording.passes:
                if each.kind == "lens":
                    run_own_pass(each)
                    if each.error is not None:
                        recording.note(f"The lens's own backward pass stopped. {each.error}")
            self.diagnosis = Diagnosis(recording)
            self.description = Description(recording, self.diagnosis.extras)
        self.graph = self.description.graph

    @cached_property
    @collector_paused
    def findings(self) -> list[Finding]:
        with neutral_modes(grad=False):
            return self.diagnosis.findings(self.description)

    @property
    def verdict(self) -> Verdict:
        return reach.verdict_of(self.graph, self.findings)

    def note_check(self, node: LiveNode, check: Check) -> None:
        """Let the result of one node's Check join the findings and the verdict."""
        if node.hand_written is not None:
            self.verify()

    def verify(self) -> None:
        with neutral_modes(grad=False):
            self.findings = self.diagnosis.verify(self.description)
