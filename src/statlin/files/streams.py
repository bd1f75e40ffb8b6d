"""Where a filter has got to: the named parts of its state, and as much of its past as it keeps."""

from collections import deque
from typing import Any

import numpy as np

from statlin import checks
from statlin.checks import Array
from statlin.engine.state import Layout
from statlin.estimators.stepper import ALL_SENSORS, Event
from statlin.estimators.stream import Entry, Stream
from statlin.files.objects import Fields, Ragged, as_row_numbers, refuse_unknown, shaped
from statlin.kernels.dice import Counter
from statlin.kernels.driver import Clock

# Every part of a state, and field of its structs, is saved under the name that is given here.
NAMES = {
    **{name: name for name in ("t", "row", "usual_gap", "last_gap", "is_diffuse", "u", "mean")},
    **{name: name for name in ("rejections", "Q_information", "spread", "changed_at", "cov")},
    **{name: name for name in ("samples", "weights", "log_weights", "is_forecast")},
    **{name: name for name in ("probabilities", "log_probabilities")},
    "is_measured": "reported",
    "scales": "noise_scales",
    "sensitivity": "Q_sensitivity",
    "evidence": "change_evidence",
    "flat": "diffuse",
    "key": "random_key",
    "count": "random_count",
}
OPTIONAL: set[str] = set()  # parts that are newer than the first format, and start afresh if absent
FINITE = ("mean", "diffuse", "spread", "noise_scales", "samples", "weights", "probabilities")
STRUCTS = {"clock": Clock, "counter": Counter}


def _views(layout: Any, snapshot: Array) -> Fields:
    """The parts of a snapshot by their names in a file, as arrays that share its memory."""
    parts, modes = layout.split(snapshot)._asdict(), dict[str, Any]()
    for words, struct in ((parts.pop(name), s) for name, s in STRUCTS.items() if name in parts):
        for name, field in struct.layout.items():
            word = words[field.offset : field.offset + 1].reshape(())
            parts[name] = word if field.kind == "float" else word.view(np.int64)
    if parts.pop("modes", None) is not None:
        for j, pair in enumerate(zip(layout.layouts, layout.modes(snapshot), strict=True)):
            modes |= {f"mode{j}.{name}": part for name, part in _views(*pair).items()}
    return {NAMES[name]: part for name, part in parts.items()} | modes


def _write_states(layout: Layout, snapshots: list[Array]) -> Fields:
    each = [_views(layout, snapshot) for snapshot in snapshots]
    return {name: np.stack([parts[name] for parts in each]) for name in each[0]}


def _read_states(stream: Stream, states: Fields) -> list[Array]:
    count, fresh = len(states["t"]), _views(stream.layout, stream.snapshot)
    refuse_unknown("filter's state", states, fresh)
    for name, part in fresh.items():
        own = name.rpartition(".")[2]
        if own in OPTIONAL and name not in states:
            continue
        values = shaped(name, states[name], count, *part.shape, dtype=part.dtype)
        if own in FINITE:
            checks.refuse_where(name, ~np.isfinite(values), values, "must be finite")
        elif own == "row":
            as_row_numbers(values, count)
        elif own == "is_diffuse":
            directions = len(fresh.get(name.replace(own, "diffuse"), ()))
            if not np.isin(values, (0, int(directions > 0))).all():
                raise ValueError("is_diffuse must be 0, or 1 if there are diffuse directions")
    snapshots = [stream.snapshot.copy() for _ in range(count)]
    for k, snapshot in enumerate(snapshots):
        views = _views(stream.layout, snapshot)
        for name, values in states.items():
            views[name][...] = values[k]
    return snapshots


def _write_events(history: list[Entry]) -> Fields:
    events = [entry.event for entry in history]
    return {
        "start": np.array([entry.start for entry in history], dtype=np.float64),
        "end": np.array([entry.end for entry in history], dtype=np.float64),
        "t": np.array([event.t for event in events], dtype=np.float64),
        "dt": np.array([event.gap for event in events], dtype=np.float64),
        "u_before": Ragged(event.u_before for event in events),
        "u": Ragged(event.u for event in events),
        "y": Ragged(event.y for event in events),
        "sensor": np.array([event.sensor for event in events], dtype=np.int64),
        "R": Ragged(event.R for event in events),
        "row": np.array([-1 if e.number is None else e.number for e in events], dtype=np.int64),
    }


def _read_events(system: Any, snapshots: list[Array], events: Fields) -> deque[Entry]:
    order = ("start", "end", "t", "dt", "u_before", "u", "y", "sensor", "R", "row")
    refuse_unknown("filter's history", events, order)
    as_row_numbers(events["row"], len(snapshots), least=-1)
    columns = [c.tolist() if isinstance(c := events[name], np.ndarray) else c for name in order]
    sizes = {ALL_SENSORS: system.outputs} | {k: s.size for k, s in enumerate(system.sensors)}
    history: deque[Entry] = deque()
    for snapshot, start, end, t, dt, u_before, u, y, sensor, R, row in zip(
        snapshots, *columns, strict=True
    ):
        inputs, outputs = len(system.inputs), sizes[sensor]
        shapes = [(inputs,), (inputs,), (outputs,), (outputs, outputs)]
        for part, shape in zip((u_before, u, y, R), shapes, strict=True):
            if part is not None:
                shaped("each part of an event", part, *shape)
        event = Event(t, dt, u_before, u, y, sensor, R, None if row < 0 else row)
        history.append(Entry(event, snapshot, start, end))
    return history


def write(stream: Stream) -> Fields:
    history = list(stream.history)
    return {
        "t": stream.t,
        "t_rounding": stream.slack,
        "states": _write_states(stream.layout, [*(e.snapshot for e in history), stream.snapshot]),
        "events": _write_events(history) if history else None,
    }


def resume(stream: Stream, t: float, t_rounding: float, states: Fields, events: Any) -> None:
    """Move a fresh stream, which has the right layout, to where the saved one was."""
    *past, stream.snapshot = _read_states(stream, states)
    if past or events:
        stream.history = _read_events(stream.core.model._system, past, events)
    stream.t, stream.slack = float(t), checks.as_number("t_rounding", t_rounding, least=0)
