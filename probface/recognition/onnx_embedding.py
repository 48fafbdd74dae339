"""A user's own ONNX face model, as an embedding function."""

from pathlib import Path

import numpy as np

from probface.alignment.result import Alignment
from probface.errors import ProbfaceError, check_choice
from probface.io import archive
from probface.io.files import PathLike, naming
from probface.tracking.embedder import cut_crop

SIZE = 112
# Where both conventions put the eyes, the nose's tip and the mouth's corners.
LAYOUT = np.array([(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)])
# What each takes from RGB values, and then divides them by. SFace scales them inside its graph.
CONVENTIONS = {"arcface": (127.5, 127.5), "sface": (0.0, 1.0)}
# A graph that scales its own input starts with one of these.
SCALING = {"Sub", "Mul", "Div"}


class OnnxEmbedding:
    """A face model that takes one 112 x 112 RGB crop, channels first or last, and gives a vector.

    Args:
        convention: ``"arcface"`` for pixels in -1..1, or ``"sface"`` for 0..255. By default the graph decides:
            one that starts by scaling its input gets 0..255.

    Example:
        >>> gallery = pf.Gallery(embedding=pf.OnnxEmbedding("arcface.onnx", "arcface"))
        >>> gallery.enroll("Grace Hopper", pf.demo.portrait())
        >>> gallery.network.startswith("onnx-arcface")
        True
    """

    def __init__(self, path: PathLike, convention: str | None = None) -> None:
        try:
            import onnx
            import onnxruntime
        except ImportError:
            raise ProbfaceError(f"{path}: an ONNX model needs probface's extra 'onnx' to be installed") from None
        # Neither library's errors share a narrower base.
        with naming(path, "cannot be read as an ONNX model", Exception):
            graph = onnx.load(Path(path), load_external_data=False).graph
            self.session = onnxruntime.InferenceSession(Path(path), providers=["CPUExecutionProvider"])
        self.input, *others = self.session.get_inputs()
        sides = [SIZE if not isinstance(side, int) else side for side in self.input.shape[1:]]
        if others or sides not in ([3, SIZE, SIZE], [SIZE, SIZE, 3]) or self.input.type != "tensor(float)":
            raise ProbfaceError(
                f"{path}: takes {self.input.type} {self.input.shape}, not one 112 x 112 RGB crop of floats"
            )
        self.channels_first = sides[0] == 3
        readers = (node.op_type for node in graph.node if node.op_type not in ("Identity", "Transpose", "Constant"))
        self.convention = convention or ("sface" if next(readers, None) in SCALING else "arcface")
        check_choice("convention", self.convention, CONVENTIONS)
        self.network = f"onnx-{self.convention}-{archive.digest(path).hex()[:12]}"

    def __call__(self, pixels: np.ndarray, face: Alignment) -> np.ndarray:
        middle, scale = CONVENTIONS[self.convention]
        crop = (cut_crop(pixels, face, LAYOUT, SIZE).astype(np.float32) - middle) / scale
        batch = (crop.transpose(2, 0, 1) if self.channels_first else crop)[None]
        return self.session.run(None, {self.input.name: batch})[0]
