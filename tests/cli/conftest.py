import pytest
from PIL import Image

from probface.cli import main
from probface.io.video import Frame, write_video


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, hopper, collins, blank, clip):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {"hopper": hopper, "collins": collins, "blank": blank}.items():
        Image.fromarray(pixels).save(f"{name}.png")
    write_video("clip.mp4", [Frame(index / 10, pixels) for index, pixels in enumerate([*clip(hopper, 4), blank])])

    def call(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return call
