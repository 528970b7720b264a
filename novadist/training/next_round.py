"""The command that trains with a new round of labels."""

import itertools
import json
import re
from pathlib import Path

from novadist import starter
from novadist.adaptation.method import method_class
from novadist.inference.saved import STATISTICS
from novadist.storage.paths import AnyPath, as_path, is_local
from novadist.training.start_from import run_of, stored_config


def unused_name(path: str, ending: str = "") -> str:
    """runs/first, or else runs/first-2, runs/first-3 and so on."""
    stem = re.sub(r"-\d\d?$", "", path)
    names = itertools.chain([path], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name + ending for name in names if not as_path(name + ending).exists())


def next_command(model: AnyPath, target: AnyPath, labels: Path, name_earlier_files: bool) -> list[str]:
    """The model's own run again, with `labels`. A model that has no run is adapted from where it stands."""
    words, files, run = ["novadist", "train"], [labels], run_of(model)
    if run is None:
        words += [] if model == starter.FOLDER else [f"train.start_from={model}"]
        words += [] if (model / STATISTICS).exists() else ["data.source=YOUR_SOURCE"]
        words.append(f"data.target={target}")
    else:
        config = stored_config(run)
        words += ["--config", str(run / "config.yaml")]
        if not method_class(config.adapt.method).uses_source_statistics:
            words.append("adapt.method=voting")
        if (target.resolve() if is_local(target) else target) not in config.data.target:
            words += [f"data.target={target}", "data.target_split=auto"]
        elif name_earlier_files:
            files[:0] = [file for file in config.data.labels if file.exists() and file != labels.resolve()]
    listed = json.dumps(list(map(str, files)), ensure_ascii=False) if len(files) > 1 else labels
    return [*words, f"data.labels={listed}", f"run.dir={unused_name(str(run or 'runs/labelled'))}"]
