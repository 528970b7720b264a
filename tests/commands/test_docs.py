"""The manual's commands work as written, and its list of keys is the schema's."""

import csv
import json
import re
import shlex
import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import soundfile

import novadist
from novadist import starter
from novadist.cli.main import main
from novadist.preparation.synthetic import write_corpus
from novadist.starter.build import build
from novadist.training.config import KEYS, describe_key, load_config

ROOT = Path(__file__).parents[2]
TINY = {"encoder.name": "whisper-tiny"}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def config_page():
    default, paper = load_config().flat(), load_config("paper").flat()
    lines = [
        "# Configuration",
        "",
        "Set a key as `key=value` on the command line, or in a [YAML file](training.md#recipes).",
    ]
    lines += ["`novadist train --keys` prints them too. This page is generated from the schema."]
    for section, keys in groupby(KEYS, lambda key: key.partition(".")[0]):
        lines += ["", f"## {section}", "", "| Key | Default | In `paper` | Meaning |", "|---|---|---|---|"]
        for key in keys:
            values = [f"`{json.dumps(value[key])}`".replace('"', "") for value in (default, paper)]
            lines.append(f"| `{key}` | {values[0]} | {values[1] * (values[1] != values[0])} | {describe_key(key)} |")
    return "\n".join(lines) + "\n"


def test_the_page_of_keys_is_current():
    assert (ROOT / "docs/config.md").read_text() == config_page(), "run: python -m tests.commands.test_docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    assert load_config(str(tmp_path / "mine.yaml")).train.learning_rate == 3e-4


def fill_in(request, manifest):
    truth = {row["path"]: row["label"] for row in csv.DictReader(manifest.read_text().splitlines())}
    lines = request.read_text().splitlines()
    request.write_text(
        "\n".join([lines[0], *(line.replace(",,", f",{truth[line.split(',')[0]]},") for line in lines[1:-5])])
    )


def test_the_documented_commands_run(corpora, tiny_encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("bursts", "speech"):
        shutil.copytree(corpora / "raw" / name, f"audio/{name}")
        lines = Path(f"audio/{name}/manifest.csv").read_text().splitlines()
        Path(f"audio/{name}.csv").write_text("\n".join([lines[0], *(f"{name}/{line}" for line in lines[1:])]))
    for seed, name in enumerate(("acted", "calls"), start=1):
        novadist.prepare(write_corpus(Path(name), True, speakers=2, takes=1, seed=seed), f"prepared/{name}")
    soundfile.write(
        "interview.wav", np.concatenate([soundfile.read(f)[0] for f in Path("calls").glob("*.wav")]), 16_000
    )
    small = {"encoder.name": str(tiny_encoder("whisper")), "train.max_steps": 2, "cluster.launcher": "inprocess"}
    six = write_corpus(Path("six"), False, speakers=3, takes=1)
    six.write_text(six.read_text().replace("000.wav,anger", "000.wav,neutral", 2))
    build({"emogator": novadist.prepare(six, "prepared/six", classes="all", heldout=0)}, tmp_path / "small", TINY)
    monkeypatch.setattr(starter, "FOLDER", tmp_path / "small")

    pages = ("README.md", "docs/training.md", "docs/prediction.md")
    commands = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in commands if line.startswith("novadist ")]
    assert len(commands) >= 14
    for words in commands:
        keys = small if any(word.startswith("data.source") for word in words) else small | TINY
        assert main(words + [f"{key}={value}" for key, value in keys.items() if words[0] == "train"]) == 0, words
        if words[0] == "suggest":
            fill_in(Path(words[-1]), Path("audio/speech.csv"))
    assert json.loads(Path("runs/labelled/summary.json").read_text())["calibration"]["basis"] == "given target labels"

    usual = novadist.train
    monkeypatch.setattr(novadist, "train", lambda *given, settings: usual(*given, settings=settings | small))
    exec(blocks("docs/prediction.md", "python")[0], {})
    assert 0 <= float(capsys.readouterr().out.splitlines()[-1]) <= 1


if __name__ == "__main__":
    (ROOT / "docs/config.md").write_text(config_page())
