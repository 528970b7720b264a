"""Writing each step's metrics to metrics.jsonl and for TensorBoard."""

import json
import time
import uuid
import weakref
from itertools import islice
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from novadist.storage.files import AppendOnlyFile, atomic
from novadist.storage.paths import AnyPath
from novadist.training.run_folder import METRICS


class EventLog:
    """A new file for each start of the run, which continues after `steps`."""

    def __init__(self, folder: AnyPath, steps: int) -> None:
        name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._events = AppendOnlyFile(folder / "tensorboard" / name)
        self._records = RecordWriter(self._events.path.open("ab", buffering=0))
        weakref.finalize(self, self._records.close)
        self._write(file_version="brain.Event:2")
        # TensorBoard then drops the steps that an earlier start took after its last checkpoint.
        self._write(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def append(self, row: dict[str, Any]) -> None:
        scalars = {key: value for key, value in row.items() if key != "step" and not isinstance(value, dict)}
        scalars |= {f"{key}/{n}": v for key, group in row.items() if isinstance(group, dict) for n, v in group.items()}
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=row["step"], summary=Summary(value=values))

    def save(self) -> None:
        self._events.save()


class MetricsLog:
    """Both logs, cut back to the first `steps` rows: those after a checkpoint are about to be run again."""

    def __init__(self, folder: AnyPath, steps: int) -> None:
        self._rows = AppendOnlyFile(folder / METRICS)
        # A new file, held open: a worker that has lost the folder then appends to one that nobody sees.
        with atomic(self._rows.path) as draft, self._rows.path.open("rb") as old, draft.open("wb") as new:
            new.writelines(line for line in islice(old, steps) if line.endswith(b"\n"))
        self._file = self._rows.path.open("ab", buffering=0)
        weakref.finalize(self, self._file.close)
        self._events = EventLog(folder, steps)

    def append(self, row: dict[str, Any]) -> None:
        line = (json.dumps(row, ensure_ascii=False) + "\n").encode()
        while line:  # a disk that fills up takes a part, and refuses only the next write
            line = line[self._file.write(line) :]
        self._events.append(row)

    def save(self) -> None:
        self._rows.save()
        self._events.save()
