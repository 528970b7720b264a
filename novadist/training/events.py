"""A run's metrics as TensorBoard reads them."""

import time
import uuid
import weakref
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from novadist.storage.files import AppendOnlyFile
from novadist.storage.paths import AnyPath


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
