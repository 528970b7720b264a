"""Making small datasets, running commands on them, and reading what a run leaves."""

import csv
import json
import shutil

import torch
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score

import novadist
from novadist.cli.main import main

ROTATED = {"anger": "disgust", "disgust": "fear", "fear": "happy", "happy": "sadness", "sadness": "anger"}


def rows_of(corpora, name):
    with (corpora / "raw" / name / "manifest.csv").open() as file:
        return [row | {"path": corpora / "raw" / name / row["path"]} for row in csv.DictReader(file)]


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def divided(rows, test):
    return [row | {"split": "test" if test(number, row) else "train"} for number, row in enumerate(rows)]


def prepared(folder, rows, **options):
    shutil.rmtree(folder, ignore_errors=True)
    return novadist.prepare(write_rows(folder.with_suffix(".csv"), rows), folder, workers=1, **options).path


def train(overrides, recipe="default"):
    assert main(["train", "--config", recipe, *overrides]) == 0


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 0
    return capsys.readouterr().out


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def weights(folder):
    return load_file(folder / "model" / "weights.safetensors")


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def oracle_ua(model, rows, like=None):
    predictions = novadist.load(model).predict([row["path"] for row in rows], like=like)
    return balanced_accuracy_score([row["label"] for row in rows], [answer.label for answer in predictions])
