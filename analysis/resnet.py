"""Write the shipped finder with ImageNet's ResNet-18 as its judge, to train a judge from nothing.

pip install huggingface_hub safetensors
python analysis/resnet.py start.npz
probface train finder ... --start start.npz
"""

import sys

import numpy as np

from probface.detection import judge
from probface.detection.finder import load_finder, save_finder
from probface.inference.layers import Weights


def as_judge(resnet: dict[str, np.ndarray]) -> Weights:
    """Each convolution with its batch normalisation folded in, and a head that says nothing yet."""
    sources = {"stem": ("conv1", "bn1")}
    for block in judge.EARLY + judge.LATE:
        sources |= {f"{block}.conv{index}": (f"{block}.conv{index}", f"{block}.bn{index}") for index in (1, 2)}
        if f"{block}.downsample.0.weight" in resnet:
            sources[f"{block}.downsample"] = f"{block}.downsample.0", f"{block}.downsample.1"
    weights: Weights = {}
    for name, (kernel, norm) in sources.items():
        gain = resnet[f"{norm}.weight"] / np.sqrt(resnet[f"{norm}.running_var"] + 1e-5)
        weights[name] = resnet[f"{kernel}.weight"].transpose(2, 3, 1, 0) * gain
        weights[f"{name}_bias"] = resnet[f"{norm}.bias"] - gain * resnet[f"{norm}.running_mean"]
    inputs = 256 * (judge.TILE // 16) ** 2
    head = np.random.default_rng(0).normal(0, 0.3 / np.sqrt(inputs), (1, 1, inputs, 1))
    return weights | {"head": head.astype(np.float32), "head_bias": np.zeros(1, np.float32)}


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    resnet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    save_finder(sys.argv[1], load_finder()._replace(judge=as_judge(resnet)), recipe=None)
