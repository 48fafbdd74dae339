"""A user's own ONNX model, from the file to a fitted recogniser."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import probface as pf
from probface.evaluation import demo
from probface.recognition.onnx_embedding import LAYOUT
from probface.tracking.embedder import cut_crop


def export(path, scales_itself=False, seed=0, side=112):
    """A model that pools its crop to 7 x 7, and projects that on 32 random directions."""
    matrix = np.random.default_rng(seed).normal(size=(147, 32)).astype(np.float32)
    scaling = [
        helper.make_node("Sub", ["crop", "middle"], ["centred"]),
        helper.make_node("Div", ["centred", "middle"], ["x"]),
    ]
    nodes = [
        *scaling * scales_itself,
        helper.make_node(
            "AveragePool", ["x" if scales_itself else "crop"], ["pooled"], kernel_shape=[16, 16], strides=[16, 16]
        ),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "matrix"], ["vector"]),
    ]
    constants = {"matrix": matrix} | ({"middle": np.array(127.5, np.float32)} if scales_itself else {})
    graph = helper.make_graph(
        nodes,
        "face",
        [helper.make_tensor_value_info("crop", TensorProto.FLOAT, ["batch", 3, side, side])],
        [helper.make_tensor_value_info("vector", TensorProto.FLOAT, ["batch", 32])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return matrix


@pytest.mark.parametrize(("scales_itself", "convention"), [(False, "arcface"), (True, "sface")])
def test_each_convention_gets_the_pixels_that_it_expects(tmp_path, hopper, face, scales_itself, convention):
    matrix = export(tmp_path / "a.onnx", scales_itself)
    embedding = pf.OnnxEmbedding(tmp_path / "a.onnx")
    crop = cut_crop(hopper, face, LAYOUT, 112)
    pooled = (crop / 127.5 - 1).reshape(7, 16, 7, 16, 3).mean((1, 3)).transpose(2, 0, 1)
    assert embedding.convention == convention
    assert_allclose(embedding(hopper, face)[0], pooled.ravel() @ matrix, atol=1e-3)
    eyes = pf.Aligner().fit(crop, (15, 35, 82, 80)).landmarks[36:48].reshape(2, 6, 2).mean(1)
    assert_allclose(eyes, LAYOUT[:2], atol=4)


def test_a_file_that_is_no_face_model_is_named(tmp_path):
    (tmp_path / "text.onnx").write_text("no model")
    export(tmp_path / "large.onnx", side=113)
    for name, cause in (("text", "cannot be read"), ("large", "not one 112 x 112"), ("absent", "cannot be read")):
        with pytest.raises(pf.ProbfaceError, match=f"{name}.onnx.*{cause}"):
            pf.OnnxEmbedding(tmp_path / f"{name}.onnx")


@pytest.mark.filterwarnings("ignore::probface.ProbfaceWarning")
def test_its_variances_are_fitted_and_another_network_is_refused(tmp_path, monkeypatch, hopper, collins, clip):
    monkeypatch.chdir(tmp_path)
    export("mine.onnx"), export("other.onnx", seed=1)
    for person in range(8):
        (tmp_path / "people" / str(person)).mkdir(parents=True)
        for index, pixels in enumerate(clip(demo.lookalike(hopper, person), 2)):
            Image.fromarray(pixels).save(f"people/{person}/{index}.png")
    pf.train("recogniser", "people", "mine.npz", embedding="mine.onnx")
    with pf.Gallery.edit("cast.npz", "mine.onnx") as gallery:
        gallery.enroll("hopper", hopper)
    gallery = pf.Gallery.load("cast.npz", "mine.onnx")
    assert [pf.recognize(clip(own, 2), gallery, model="mine.npz").identity for own in (hopper, collins)] == [
        "hopper",
        None,
    ]

    with pytest.raises(pf.ProbfaceError, match=f"cast.npz: was built with the network '{gallery.network}'"):
        pf.Gallery.load("cast.npz", "other.onnx")
    with pytest.raises(pf.ProbfaceError, match=f"needs the embedding function.*{gallery.network}"):
        pf.recognize(hopper, "cast.npz", model="mine.npz")
    with pytest.raises(pf.ProbfaceError, match=f"fitted for the network '{gallery.network}'"):
        pf.verify(hopper, collins, model="mine.npz", embedding="other.onnx")
