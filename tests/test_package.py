"""The architecture, what importing costs, and what compiles."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import jax.monitoring
import numpy as np

import probface as pf
import probface.cli

ROOT = Path(__file__).parents[1]
LAYERS = [
    "cli", "evaluation", "training", "recognition", "tracking", "alignment", "detection", "sampling", "reporting",
    "io", "inference", "errors",
]  # fmt: skip


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_imports_point_down():
    edges = set()
    for path in (ROOT / "probface").rglob("*.py"):
        own = path.relative_to(ROOT / "probface").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if own in LAYERS and isinstance(node, ast.ImportFrom) and node.module.startswith("probface."):
                edges.add((own, node.module.split(".")[1]))
    assert ("recognition", "alignment") in edges
    assert [edge for edge in edges if LAYERS.index(edge[0]) > LAYERS.index(edge[1])] == []


def test_importing_is_light_and_changes_nothing():
    code = """
import sys, probface.cli
print("jax" in sys.modules)
import jax
before = dict(jax.config.values)
from probface import align, track, Gallery
print(all(jax.config.values[key] == value for key, value in before.items()))
print([name for name in ("numpyro", "arviz_base", "matplotlib", "xarray") if name in sys.modules])
"""
    assert python(code).split() == ["False", "True", "[]"]
    assert all(hasattr(pf, name) for name in pf.__all__)


def test_new_sizes_compile_nothing(gallery, hopper, collins, face, clip):
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append("jaxpr_to_mlir" in event)
    )
    aligner = pf.Aligner()
    aligner.fit_batch([hopper] * 9, [face.box] * 9)
    pf.recognize(clip(hopper, 6), gallery)
    compiled.clear()
    pf.align(np.tile(np.hstack([hopper, collins]), (3, 2, 1))[:700])
    aligner.fit_batch([hopper] * 29, [face.box] * 29)
    for number in range(40):
        gallery.add(str(number), gallery.people["collins"])
    pf.recognize([frame[:231] for frame in clip(hopper, 11)], gallery)
    assert not any(compiled)
    jax.jit(lambda x: x + 1)(1)
    assert any(compiled), "the listener must be able to see a compilation"


def test_threads_share_an_aligner():
    code = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, probface as pf
from probface.evaluation import demo
aligner, photo = pf.Aligner(), demo.portrait()
def fit(shift):
    return [face.landmarks for face in aligner.fit_batch([photo] * 25, [(170 + shift, 160, 175, 170)] * 25)]
print(np.array_equal(list(ThreadPoolExecutor(4).map(fit, range(20))), list(map(fit, range(20)))))
"""
    assert python(code).strip() == "True"


def test_several_devices_agree_with_one_and_code_is_cached(tmp_path):
    code = """
import jax, numpy as np, probface as pf
from probface.evaluation import demo
from probface.inference.runtime import spread
jax.numpy.ones(3).sum()
gallery, stills = demo.cast()
photo = stills["Grace Hopper"]
faces = pf.Aligner().fit_batch([photo] * 16, [(170 + i, 160, 175, 170) for i in range(16)])
result = pf.recognize(demo.synthetic_clip(photo, 3), gallery)
print(len(spread(jax.numpy.zeros(8)).devices()))
print(*[face.landmarks[30, 0] for face in faces], np.log(result.unknown))
"""
    one = np.array(python(code).split(), float)
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "XDG_CACHE_HOME": str(tmp_path)}
    two = np.array(python(code, **flags).split(), float)
    assert (one[0], two[0]) == (1, 2)
    np.testing.assert_allclose(one[1:], two[1:], atol=0.05)
    if sys.platform == "linux":
        assert any("fit_crops" in path.name for path in (tmp_path / "probface").iterdir())
