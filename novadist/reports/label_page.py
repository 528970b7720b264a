"""The page on which a listener labels clips: one file, with the audio inside, that needs no network."""

import base64
import io
import json
from importlib.resources import files

import numpy as np
import soundfile
from markupsafe import Markup

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.dataset import Dataset
from novadist.preparation.label_files import clip_cells, label_table
from novadist.preparation.label_names import MAX_NAME_LENGTH, NONE_OF_THESE
from novadist.reports.pages import digest, render
from novadist.text import printable

# Fainter clips are raised to this peak, for a phone's speaker. The rest keep their loudness, which tells of emotion.
LEAST_PEAK = 0.25


def _audio_address(clip: np.ndarray) -> str:
    """As MP3, which every browser plays, at about 5 kB a second."""
    file, peak = io.BytesIO(), max(float(abs(clip).max()), 1e-4)
    gain = np.clip(peak, LEAST_PEAK, 0.9) / peak  # the codec overshoots a little
    soundfile.write(file, gain * clip, SAMPLE_RATE, format="MP3", bitrate_mode="CONSTANT", compression_level=0.78)
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def label_page(
    dataset: Dataset, rows: np.ndarray, classes: list[str], earlier: list[dict[str, object]], file_name: str
) -> str:
    """`earlier` has the rows of earlier rounds, which the page adds to the CSV that it saves as `file_name`."""
    # In the order of their checksums, which tells nothing of the model's guess, the speaker or the recording.
    rows = rows[np.argsort(dataset.index["checksum"].take(rows).to_pylist())]
    header, cells = label_table(clip_cells(dataset, rows) + earlier)
    said_before = sorted({str(row["label"]) for row in earlier if "path" in row} - {*classes, NONE_OF_THESE})
    task = {
        "classes": [printable(name) for name in classes + said_before],
        "none": NONE_OF_THESE,
        "header": header,
        "rows": [[printable(cell) if isinstance(cell, str) else cell for cell in row] for row in cells],
        "file": printable(file_name),
    }
    script, style = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("label.js", "label.css"))
    return render(
        "label.html",
        task=task | {"id": digest(json.dumps(task))},
        audio=[Markup(_audio_address(clip)) for clip in dataset.stream(rows.tolist())],
        longest_name=MAX_NAME_LENGTH,
        script=Markup(script),
        style=Markup(style),
        script_digest=digest(script),
        style_digest=digest(style),
    )
