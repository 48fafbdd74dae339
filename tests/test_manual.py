"""The examples in the manual and in the docstrings."""

import doctest
import re
from pathlib import Path

import pytest
from PIL import Image
from test_onnx_embedding import export

import probface as pf
import probface.cli
from probface.evaluation.sequence import Puppet
from probface.io.annotations import write_pts
from probface.io.video import Frame, write_video

ROOT = Path(__file__).parents[1]


def run_examples(page, scope):
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, scope)
    return scope


def test_the_inference_page_runs():
    scope = run_examples("docs/inference.md", {})
    assert abs(scope["filtered"].log_evidence.mean() - scope["chains"].log_evidence) < 0.5


def test_the_readme_and_the_api_page_run(tmp_path, monkeypatch, hopper, collins, clip):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {"photo": hopper, "ada": collins}.items():
        Image.fromarray(pixels).save(f"{name}.jpg")
    write_video("clip.mp4", [Frame(index / 25, pixels) for index, pixels in enumerate(clip(hopper))])
    scope, text = run_examples("README.md", {}), (ROOT / "README.md").read_text()
    assert scope["result"].identity == "Grace"
    scope["gallery"].enroll("ada", "ada.jpg")
    assert len(run_examples("docs/api.md", scope)["evidence"].elapsed) == 3
    commands = re.findall(r"^probface (.*?)(?:#.*)?$", text, re.MULTILINE)
    assert commands
    for command in commands:
        assert pf.cli.app(command.split(), standalone_mode=False) is None


@pytest.mark.parametrize("name", [name for name in pf.__all__ if not name.isupper()])
def test_a_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch, hopper, face):
    monkeypatch.chdir(tmp_path)
    export("arcface.onnx")
    Path("faces").mkdir()
    for index in range(24 * (name == "train")):
        pixels, points = Puppet(hopper, face.landmarks).frame(0.37 * index, index)
        Image.fromarray(pixels).save(f"faces/{index}_1.png")
        write_pts(f"faces/{index}_1.pts", points[[36, 39, 42, 45, 30, 48, 54, 8]])
    examples = doctest.DocTestParser().get_doctest(getattr(pf, name).__doc__, {"pf": pf}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed
