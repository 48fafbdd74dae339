import os
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from skimage import data as samples

import probface as pf
from probface.evaluation import demo

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Each compiled function holds many memory mappings, and XLA aborts when Linux allows no more."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PROBFACE_DATA"):
        pytest.skip("needs real data: set PROBFACE_DATA to the folder that holds 300w, vidtimit and the rest")
    return Path(os.environ["PROBFACE_DATA"])


@pytest.fixture(scope="session")
def hopper():
    """Two public-domain portraits, cut to one size."""
    return np.array(Image.fromarray(demo.portrait()[:512]).resize((256, 256)))


@pytest.fixture(scope="session")
def collins():
    return np.ascontiguousarray(samples.astronaut()[:256, 96:352])


@pytest.fixture(scope="session")
def blank():
    return np.full((256, 256, 3), 120, np.uint8)


@pytest.fixture(scope="session")
def face(hopper):
    return pf.align(hopper)[0]


@pytest.fixture(scope="session")
def clip():
    return lambda still, frames=8, seed=0: list(demo.synthetic_clip(still, frames, seed))


def _gallery(preset, hopper, collins):
    gallery = pf.Gallery(preset)
    gallery.enroll("hopper", hopper)
    gallery.enroll("collins", collins)
    return gallery


@pytest.fixture
def gallery(hopper, collins):
    return _gallery("default", hopper, collins)


@pytest.fixture
def paper_gallery(hopper, collins):
    return _gallery("paper", hopper, collins)
