"""``check`` as one of several ranks. They meet in files and never wait, so no job can hang."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from autograd_lens.api.ranks import rank_file
from autograd_lens.api.state import state_of
from autograd_lens.api.trace import Trace
from autograd_lens.errors import ArgumentError
from autograd_lens.render import files


@dataclass(frozen=True)
class Rank:
    number: int
    world_size: int
    on_this_machine: int
    meeting_place: Path | None
    """A folder of torchrun's that is new for each attempt, and shared by this machine's ranks."""

    @classmethod
    def of_this_process(cls) -> Rank | None:
        number, size, local = (
            os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        )
        if not (number.isdecimal() and size.isdecimal()):
            return None
        error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")
        if not (error_file and local.isdecimal()):
            return cls(int(number), int(size), 1, None)
        return cls(int(number), int(size), int(local), Path(error_file).absolute().parents[1])

    @property
    def reports_jointly(self) -> bool:
        """Only on one machine is it certain that the last rank to end can read every trace."""
        return self.meeting_place is not None and self.on_this_machine == self.world_size

    def prepare(self, folder: str | None) -> Path | None:
        """The file for this rank's trace, if it needs one."""
        if folder is not None:
            place = files.as_path(folder).absolute()
        elif self.meeting_place is not None and self.reports_jointly:
            place = self.meeting_place / "autograd-lens-traces"
        else:
            return None
        target = rank_file(place, self.number)
        try:
            place.mkdir(parents=True, exist_ok=True)
            # If this rank is killed, an earlier run's trace must not be taken for its own.
            target.unlink(missing_ok=True)
        except OSError as error:
            raise ArgumentError(
                f"Cannot save the traces in {place}: {error.strerror}. Choose another folder."
            ) from None
        return target

    def sign(self, trace: Trace) -> None:
        """The trace knows its rank only if the program got as far as joining the job."""
        graph = state_of(trace).graph
        if graph.rank is None:
            graph.rank, graph.world_size = self.number, self.world_size

    def hand_in(self, status: int) -> int | None:
        """For the last of this machine's ranks, the worst of their statuses. Else None.

        torchrun kills every rank as soon as one fails, so only the last may fail for a finding.
        """
        if self.meeting_place is None:
            return status
        files.write_file(self.meeting_place / f"autograd-lens-{self.number}.status", b"%d" % status)
        statuses = list(self.meeting_place.glob("autograd-lens-*.status"))
        if len(statuses) < self.on_this_machine:
            return None
        try:
            (self.meeting_place / "autograd-lens-reported").touch(exist_ok=False)
        except FileExistsError:
            return None
        return max(int(each.read_bytes()) for each in statuses)
