"""Bayesian face alignment and recognition. The examples in docstrings follow ``import probface as pf``."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probface.alignment.aligner import Aligner, align
    from probface.alignment.regions import (
        INNER_LIPS,
        JAW,
        LEFT_BROW,
        LEFT_EYE,
        MOUTH,
        NOSE,
        OUTER_LIPS,
        RIGHT_BROW,
        RIGHT_EYE,
    )
    from probface.alignment.result import Alignment
    from probface.alignment.shape_model import ShapeModel
    from probface.errors import ProbfaceError, ProbfaceWarning
    from probface.evaluation import demo
    from probface.evaluation.comparison import Comparison, compare
    from probface.inference.filters import particle_filter
    from probface.inference.state_space import StateSpaceModel
    from probface.io.video import read_frames
    from probface.recognition.clustering import cluster
    from probface.recognition.gallery import Gallery
    from probface.recognition.model import RecognitionModel
    from probface.recognition.onnx_embedding import OnnxEmbedding
    from probface.recognition.paper.matcher import match_templates
    from probface.recognition.photos import identify, verify
    from probface.recognition.recognize import recognize, stream
    from probface.recognition.result import Recognition
    from probface.sampling import mcmc, particle_mcmc, smc
    from probface.tracking.clips import track, track_all, track_live
    from probface.tracking.track import Track
    from probface.training.train import train

# Each name loads its module on first use, so that importing probface, or asking for --help, is instant.
_HOMES = {
    "alignment.aligner": ["Aligner", "align"],
    "alignment.result": ["Alignment"],
    "alignment.shape_model": ["ShapeModel"],
    "alignment.regions": [
        "INNER_LIPS", "JAW", "LEFT_BROW", "LEFT_EYE", "MOUTH", "NOSE", "OUTER_LIPS", "RIGHT_BROW", "RIGHT_EYE",
    ],
    "tracking.clips": ["track", "track_all", "track_live"],
    "tracking.track": ["Track"],
    "errors": ["ProbfaceError", "ProbfaceWarning"],
    "evaluation.comparison": ["Comparison", "compare"],
    "inference.filters": ["particle_filter"],
    "inference.state_space": ["StateSpaceModel"],
    "io.video": ["read_frames"],
    "sampling": ["mcmc", "particle_mcmc", "smc"],
    "recognition.gallery": ["Gallery"],
    "recognition.paper.matcher": ["match_templates"],
    "recognition.model": ["RecognitionModel"],
    "recognition.recognize": ["recognize", "stream"],
    "recognition.photos": ["identify", "verify"],
    "recognition.clustering": ["cluster"],
    "recognition.onnx_embedding": ["OnnxEmbedding"],
    "recognition.result": ["Recognition"],
    "training.train": ["train"],
}  # fmt: skip
__all__ = [
    "INNER_LIPS", "JAW", "LEFT_BROW", "LEFT_EYE", "MOUTH", "NOSE", "OUTER_LIPS", "RIGHT_BROW", "RIGHT_EYE",
    "Aligner", "Alignment", "Comparison", "Gallery", "OnnxEmbedding", "ProbfaceError", "ProbfaceWarning", "Recognition",
    "RecognitionModel", "ShapeModel", "StateSpaceModel", "Track", "align", "cluster", "compare", "demo",
    "identify", "match_templates", "mcmc", "particle_filter", "particle_mcmc", "read_frames", "recognize", "smc",
    "stream", "track", "track_all", "track_live", "train", "verify",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name == "demo":
        return import_module("probface.evaluation.demo")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"probface.{home}"), name)
    raise AttributeError(f"module 'probface' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
