"""No run needs a C compiler, which the image and many nodes lack. On a GPU, PyTorch 2.14 would call one for Triton."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import novadist
from novadist.runtime.environment import worker_variables
from tests.runtime.runs import trained

LIST_KERNELS = (
    "from torch.backends import python_native as n; "
    "print(sorted(op for name in ('triton', 'cutedsl', 'helion') for op in n.get_dsl_operations(name)))"
)


class OuterProducts(TorchDispatchMode):
    """Notes the batched products with an inner size of 1, forward and backward, which a GPU would give to Triton."""

    def __init__(self):
        super().__init__()
        self.products, self.outer = 0, []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation is torch.ops.aten.bmm.default:
            self.products += 1
            self.outer += [arguments[0].shape] * (arguments[0].shape[2] == 1 and not arguments[0].is_complex())
        return operation(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    ("encoder", "recipe"),
    [("wav2vec2", "paper"), ("wavlm-large", "finetune"), ("whisper", "finetune"), ("wav2vec2", "default")],
)
def test_training_and_prediction_take_no_batched_outer_product(
    small_run, tiny_encoder, corpora, tmp_path, encoder, recipe
):
    keys = [f"encoder.name={tiny_encoder(encoder)}", f"data.cache_dir={tmp_path / 'cache'}", "train.max_steps=1"]
    with OuterProducts() as seen:
        folder = trained([recipe, "data.max_seconds=0.5"], small_run(tmp_path / "run", *keys))
        novadist.load(folder / "model", "cpu").predict(corpora / "raw" / "speech" / "00-000.wav")
    assert seen.products
    assert seen.outer == []


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this PyTorch compiles nothing unasked")
def test_that_product_is_all_that_pytorch_compiles_and_the_image_and_the_workers_turn_it_off():
    def kernels(variables):
        others = {name: value for name, value in os.environ.items() if name != "TORCH_DISABLE_NATIVE_JIT"}
        return subprocess.check_output([sys.executable, "-c", LIST_KERNELS], env=others | variables, text=True).strip()

    image = (Path(__file__).parents[2] / "cluster" / "Dockerfile").read_text()
    in_image = dict(word.split("=") for line in re.findall(r"^ENV (.*)", image, re.MULTILINE) for word in line.split())
    assert kernels({}) == "['bmm']"
    assert kernels(in_image) == kernels(worker_variables()) == "[]"
