"""The InfiniteHBD fault trace, read into faults that start and end on whole minutes."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from gpu_backstop_config.documents import Document, read_document
from gpu_backstop_config.text import BadInput

# The file names only the servers that had a fault; its README gives the size of the fleet.
SERVERS = 400
DAY = 24 * 60
WHERE_TO_GET_IT = "The trace is fault_trace.json in https://github.com/stepfun-ai/InfiniteHBD-Trace (Apache-2.0)."


@dataclass(frozen=True, slots=True, order=True)
class Fault:
    start: int
    end: int  # the first minute in which the server works again
    server: int
    of_gpu: bool = False

    @property
    def minutes(self) -> int:
        return self.end - self.start


class _FaultType(BaseModel):
    model_config = ConfigDict(frozen=True)

    Level: str
    Class: str
    Desc: str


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
            faults.append(Fault(start, end, servers[event.node_id], of_gpu=event.fault_type.Class == "GPU"))
    if left := [index for starts in unended.values() for index in starts]:
        raise BadInput(document.fault((min(left),), "this fault starts and never ends"))
    return sorted(faults)
