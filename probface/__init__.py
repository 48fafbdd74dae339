"""Bayesian face alignment and recognition."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probface.alignment.aligner import Aligner, align
    from probface.alignment.result import Alignment
    from probface.alignment.shape_model import ShapeModel
    from probface.errors import ProbfaceError, ProbfaceWarning
    from probface.evaluation.compare import Comparison, compare
    from probface.recognition.gallery import Gallery
    from probface.recognition.matcher import match_templates
    from probface.recognition.model import RecognitionModel
    from probface.recognition.recognize import recognize
    from probface.recognition.result import Recognition
    from probface.tracking.track import Track, track
    from probface.training.train import train

# Each name loads its module on first use, so that importing probface, or asking for --help, is instant.
_HOMES = {
    "alignment.aligner": ["Aligner", "align"],
    "alignment.result": ["Alignment"],
    "alignment.shape_model": ["ShapeModel"],
    "tracking.track": ["Track", "track"],
    "errors": ["ProbfaceError", "ProbfaceWarning"],
    "evaluation.compare": ["Comparison", "compare"],
    "recognition.gallery": ["Gallery"],
    "recognition.matcher": ["match_templates"],
    "recognition.model": ["RecognitionModel"],
    "recognition.recognize": ["recognize"],
    "recognition.result": ["Recognition"],
    "training.train": ["train"],
}
__all__ = [
    "Aligner", "Alignment", "Comparison", "Gallery", "ProbfaceError", "ProbfaceWarning", "Recognition",
    "RecognitionModel", "ShapeModel", "Track", "align", "compare", "match_templates", "recognize", "track", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"probface.{home}"), name)
    raise AttributeError(f"module 'probface' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
