"""The InfiniteHBD fault trace, read into faults that start and end on whole minutes."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from gpu_backstop_config.documents import Document, read_document
from gpu_backstop_config.text import BadInput

# The file names only the servers that had a fault; its README gives the size of the fleet.
SERVERS = 400
HOUR = 60
DAY = 24 * HOUR
WHERE_TO_GET_IT = "The trace is fault_trace.json in https://github.com/stepfun-ai/InfiniteHBD-Trace (Apache-2.0)."
# Model-labelled: the descriptions that suggest a kubelet that no longer reports. Fans, cables and unknown causes are
# left out, since nothing says that Kubernetes would see them.
_SILENT = (
    "Kubelet Date Absent",
    "Motherboard Failed",
    "Machine Check Exception ( Uncorrectable )",
    "Kernel Panic",
    "Server down",
)


class Symptom(Enum):
    SILENT = auto()
    BROKEN_GPU = auto()  # the node stays Ready
    PARTITION = auto()  # silent, and still working
    PLANNED_REBOOT = auto()  # cordoned, and silent


@dataclass(frozen=True, slots=True)
class Fault:
    start: int
    end: int  # the first minute in which the server works again
    server: int
    symptom: Symptom | None = None  # None: the trace does not say what Kubernetes saw

    @property
    def minutes(self) -> int:
        return self.end - self.start


class _FaultType(BaseModel):
    model_config = ConfigDict(frozen=True)

    Level: str
    Class: str
    Desc: str

    @property
    def symptom(self) -> Symptom | None:
        if self.Desc in _SILENT:
            return Symptom.SILENT
        return Symptom.BROKEN_GPU if self.Class == "GPU" else None


class _Event(BaseModel):
    node_id: str
    event_time: float = Field(ge=0, le=3650, description="In days.")
    event_type: Literal["fault_start", "fault_end"]
    fault_type: _FaultType


def read_trace(path: str | Path) -> list[Fault]:
    """Every fault, in order, those of no length included. Servers are numbered from 0. Raises BadInput."""
    try:
        document = read_document(path)
        if not isinstance(document.value, list) or not document.value:
            raise BadInput(document.fault((), "must be a list of fault events"))
        return _pair(document.validate(RootModel[list[_Event]]).root, document)
    except BadInput as error:
        raise BadInput(f"{str(error).splitlines()[0]}\n{WHERE_TO_GET_IT}") from None


def _pair(events: list[_Event], document: Document) -> list[Fault]:
    """A server can have several faults at once, so an end belongs to the start of its own type."""
    servers = {name: number for number, name in enumerate(sorted({event.node_id for event in events}))}
    if len(servers) > SERVERS:
        raise BadInput(document.fault((), f"names {len(servers)} servers, and the fleet has {SERVERS}"))
    in_order = sorted(range(len(events)), key=lambda i: (events[i].event_time, events[i].event_type == "fault_end"))
    unended: dict[tuple[str, _FaultType], list[int]] = defaultdict(list)
    faults = []
    for index in in_order:
        event = events[index]
        starts = unended[event.node_id, event.fault_type]
        if event.event_type == "fault_start":
            starts.append(index)
        elif not starts:
            raise BadInput(document.fault((index,), "this fault ends and never started"))
        else:
            start, end = round(events[starts.pop(0)].event_time * DAY), round(event.event_time * DAY)
            faults.append(Fault(start, end, servers[event.node_id], event.fault_type.symptom))
    if left := [index for starts in unended.values() for index in starts]:
        raise BadInput(document.fault((min(left),), "this fault starts and never ends"))
    return sorted(faults, key=lambda fault: (fault.start, fault.end, fault.server))
