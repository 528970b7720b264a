"""Making novadist/audio/voice.onnx: `python -m novadist.preparation.detector.build DATA PACKAGES OUT.onnx`.

DATA holds the corpus folders emogator/, emodb/ and banglaser/. PACKAGES holds a folder for each Debian package that is
named below, as `apt-get download NAME && dpkg -x NAME_*.deb PACKAGES/NAME` makes it.
The export needs `pip install onnx`.
"""

import argparse
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import trange

from novadist.audio.blocks import SAMPLE_RATE, AudioError
from novadist.audio.decoding import decode
from novadist.audio.segments import resample
from novadist.audio.voice import spectra
from novadist.preparation.detector.examples import FRAMES, LENGTH, Draw, example
from novadist.preparation.detector.network import BANDS, Network, fit
from novadist.preparation.sources.files import find_audio
from novadist.preparation.synthetic import EMOTIONS, utterance

EXAMPLES, STEPS = 18_000, 3000
MAX_SECONDS = 150
# Later speakers are left for measuring.
LAST_EMOGATOR_SPEAKER = 140


class Source(NamedTuple):
    folder: str
    share: float
    pattern: str = ""
    """Found in the paths of the files to use."""


# Only recordings that allow commercial use. novadist/audio/voice.md credits them.
NO_TONES = r"^(?!.*(beep|2tone|silence/|monkeys\.|confbridge-(join|leave)\.))"
VOICES = [
    Source("emogator", 0.6, "/0*({})-".format("|".join(map(str, range(1, LAST_EMOGATOR_SPEAKER + 1))))),
    Source("emodb", 0.1),
    Source("banglaser", 0.1),
    *(Source(f"asterisk-core-sounds-{language}-wav", 0.04, NO_TONES) for language in ("en", "fr", "it", "ru")),
]
SYNTHETIC_SHARE = 0.04
MUSIC = [
    Source("hyperrogue-music", 0.4, "/music/"),
    Source("singularity-music", 0.3),
    Source("lomiri-sounds", 0.3, "/ringtones/"),
]
EFFECTS = [
    Source("sonic-pi-samples", 0.5, "^(?!.*(choir|burp|voxy|robot))"),
    Source("minetest-data", 0.2, "^(?!.*player_damage)"),
    Source("endless-sky-data", 0.15),
    Source("lomiri-sounds", 0.15, "/notifications/"),
]


def _load(source: Source, roots: list[Path]) -> list[np.ndarray]:
    files = [file for root in roots if (root / source.folder).is_dir() for file in find_audio(root / source.folder)]
    recordings = []
    for file in (file for file in files if re.search(source.pattern, file.as_posix())):
        chunks: list[np.ndarray] = []
        with suppress(AudioError):  # raised after the audio, if it ends sooner
            chunks.extend(resample(decode(file, end=MAX_SECONDS)))
        if sum(map(len, chunks)) >= SAMPLE_RATE // 10:
            recordings.append(np.concatenate(chunks))
    if not recordings:
        sys.exit(f"error: no audio of {source.folder} is in {' or '.join(map(str, roots))}.")
    return recordings


def _drawing(recordings: list[list[np.ndarray]], shares: list[float]) -> Draw:
    def draw(random: np.random.Generator) -> np.ndarray:
        chosen = recordings[random.choice(len(shares), p=shares)]
        return chosen[random.integers(len(chosen))]

    return draw


def make_examples(roots: list[Path], random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    synthetic = [
        utterance(name, random.uniform(90, 230), speech, random) for name in EMOTIONS for speech in [False, True] * 30
    ]
    voices = _drawing([*(_load(s, roots) for s in VOICES), synthetic], [*(s.share for s in VOICES), SYNTHETIC_SHARE])
    music, effects = (_drawing([_load(s, roots) for s in kind], [s.share for s in kind]) for kind in (MUSIC, EFFECTS))
    features = torch.empty(EXAMPLES, 2 * FRAMES, BANDS, dtype=torch.float16)
    labels, network = torch.empty(EXAMPLES, FRAMES, dtype=torch.int8), Network()
    for row in trange(EXAMPLES, desc="Mixing", disable=None):
        audio, found = example(random, voices, music, effects)
        features[row], labels[row] = (
            network.features(torch.from_numpy(spectra(audio))[None])[0],
            torch.from_numpy(found),
        )
    return features, labels


def export(network: Network, out: Path) -> None:
    inputs = (torch.from_numpy(spectra(np.zeros(LENGTH, np.float32)))[None],)
    # The newer exporter needs another package, and stores the paths of the source files.
    torch.onnx.export(
        network,
        inputs,
        out,
        dynamo=False,
        opset_version=18,
        input_names=["spectra"],
        output_names=["voice"],
        dynamic_axes={"spectra": {1: "half_frames"}, "voice": {1: "frames"}},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "packages", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    features, labels = make_examples([arguments.data, arguments.packages], np.random.default_rng(0))
    torch.manual_seed(0)
    fit(network := Network(), features, labels, STEPS, np.random.default_rng(1))
    export(network, arguments.out)


if __name__ == "__main__":
    main()
