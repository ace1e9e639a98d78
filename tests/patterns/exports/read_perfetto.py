"""Reads a trace with Perfetto's own definitions, and prints what it holds as JSON.

It fails wherever Perfetto would drop or misplace something: a field that it does not define, a
track or a text that is used before it is given, a track that changes its ids, or slices of one
track that overlap.
"""

import json
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb  # type: ignore[import-not-found]

NS_PER_SECOND = 1e9


class Reader:
    def __init__(self) -> None:
        self.tracks: dict[int, Any] = {}
        self.texts: dict[tuple[str, int], str] = {}
        self.clearings = 0
        self.events: dict[int, list[dict[str, Any]]] = defaultdict(list)

    def add(self, packet: Any) -> None:
        assert packet.HasField("timestamp") and packet.trusted_packet_sequence_id
        if packet.sequence_flags & packet.SEQ_INCREMENTAL_STATE_CLEARED:
            self.texts.clear()
            self.clearings += 1
        for table, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert (table.name, entry.iid) not in self.texts
                text = entry.name if hasattr(entry, "name") else entry.str.decode()
                self.texts[table.name, entry.iid] = text
        if packet.HasField("track_descriptor"):
            self.describe(packet.track_descriptor)
        else:
            self.add_event(packet)

    def describe(self, track: Any) -> None:
        assert track.uuid and (not track.parent_uuid or track.parent_uuid in self.tracks)
        if track.HasField("thread"):
            assert track.thread.HasField("tid")
            assert track.thread.pid == self.tracks[track.parent_uuid].process.pid
        earlier = self.tracks.get(track.uuid, track)
        assert (earlier.process.pid, earlier.thread.tid) == (track.process.pid, track.thread.tid)
        self.tracks[track.uuid] = track

    def add_event(self, packet: Any) -> None:
        event = packet.track_event
        is_counter = self.tracks[event.track_uuid].HasField("counter")
        assert is_counter == (event.type == event.TYPE_COUNTER)
        assert is_counter == event.HasField("double_counter_value")
        found = {"type": event.type, "time_ns": packet.timestamp}
        if is_counter:
            found["value"] = event.double_counter_value
        elif event.type != event.TYPE_SLICE_END:
            assert self.clearings and packet.sequence_flags & packet.SEQ_NEEDS_INCREMENTAL_STATE
            found["name"] = self.texts["event_names", event.name_iid]
            found["category"] = self.texts["event_categories", event.category_iids[0]]
            found["args"] = dict(map(self.argument, event.debug_annotations))
        self.events[event.track_uuid].append(found)

    def argument(self, annotation: Any) -> tuple[str, Any]:
        kind = annotation.WhichOneof("value")
        value = getattr(annotation, kind)
        if kind == "string_value_iid":
            value = self.texts["debug_annotation_string_values", value]
        return self.texts["debug_annotation_names", annotation.name_iid], value

    def contents(self) -> dict[str, Any]:
        slices, instants, counters = [], [], []
        for uuid, events in self.events.items():
            # Perfetto's sort is stable too.
            events.sort(key=lambda event: event["time_ns"])
            place = self.place(self.tracks[uuid])
            if self.tracks[uuid].HasField("counter"):
                counters.append(place | summarise_counter(events))
                continue
            begun = None
            for event in events:
                if event["type"] == pb.TrackEvent.TYPE_INSTANT:
                    instants.append(place | event)
                elif event["type"] == pb.TrackEvent.TYPE_SLICE_BEGIN:
                    assert begun is None, (begun, event)
                    begun = event
                else:
                    assert begun is not None, event
                    duration_ns = event["time_ns"] - begun["time_ns"]
                    slices.append(place | begun | {"duration_ns": duration_ns})
                    begun = None
            assert begun is None, begun
        return {
            "slices": slices,
            "instants": instants,
            "counters": counters,
            "clearings": self.clearings,
        }

    def place(self, track: Any) -> dict[str, Any]:
        parent = self.tracks.get(track.parent_uuid, pb.TrackDescriptor())
        return {
            "track": track.thread.thread_name or track.name,
            "parent": parent.process.process_name or parent.name,
            "pid": track.thread.pid,
            "tid": track.thread.tid,
        }


def summarise_counter(events: list[dict[str, Any]]) -> dict[str, Any]:
    """The area under a rate is the amount."""
    assert events[-1]["value"] == 0
    area = 0.0
    for event, following in pairwise(events):
        area += event["value"] * (following["time_ns"] - event["time_ns"]) / NS_PER_SECOND
    return {"area": round(area), "time_ns": events[0]["time_ns"], "end_ns": events[-1]["time_ns"]}


def main() -> None:
    trace = pb.Trace.FromString(Path(sys.argv[1]).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that Perfetto does not define"
    reader = Reader()
    for packet in trace.packet:
        reader.add(packet)
    print(json.dumps(reader.contents()))


if __name__ == "__main__":
    main()
