"""Fills in a pass that a watch kept without having hooked its nodes."""

from __future__ import annotations

from autograd_lens.backward.replay import run_own_pass
from autograd_lens.capture.recording import Recording


def replay_unobserved(recording: Recording) -> None:
    for kept, measured in recording.unobserved_passes.items():
        raised, kept.error = kept.error, None
        try:
            run_own_pass(kept)
            if kept.error is not None and raised is None:
                recording.note(
                    f"The gradients inside step {kept.step} could not all be computed again. "
                    f"{kept.error}"
                )
        finally:
            kept.error = raised
        kept.seconds.clear()  # They would be the replay's.
        differs = False
        for leaf, gradient in measured.items() if raised is None else ():
            replayed = (kept.incoming.get(leaf) or (None,))[0]
            found = replayed.summary if replayed else None
            was_bad = gradient.summary is not None and gradient.summary.state == "non-finite"
            if found is None or (was_bad and found.state != "non-finite"):
                kept.incoming[leaf], differs = (gradient,), differs or found is not None
        if differs:
            recording.note(
                f"In step {kept.step}, `.grad` held a NaN or Inf that the nodes do not give when "
                "they run again. A hook may have put it there, or an earlier backward call."
            )
