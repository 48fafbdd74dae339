"""The batch commands on a Dask cluster of this machine's own."""

import logging
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

from probface.errors import ProbfaceError
from probface.io.corpus import run_on_cluster


@pytest.fixture(scope="module")
def cluster():
    # Dask would give the workers one BLAS thread, and sums would then round otherwise than here.
    threads = {"distributed.nanny.pre-spawn-environ": {}}
    with (
        dask.config.set(threads),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0
        ) as own,
    ):
        yield own


@pytest.mark.parametrize("command", ["align hopper.png blank.png collins.png", "track clip.mp4 collins.png --all"])
def test_a_cluster_writes_what_one_machine_does(run, cluster, command):
    for suffix in ("csv", "json"):
        run(f"{command} --out here.{suffix}")
        run(f"{command} --out there.{suffix} --scheduler {cluster.scheduler_address}")
        assert Path(f"there.{suffix}").read_text() == Path(f"here.{suffix}").read_text()
    assert Path("there.csv.finished").stat().st_mode & 0o077 == 0


def test_only_new_changed_and_failed_files_are_done_again(run, cluster, collins, caplog):
    line = f"align hopper.png collins.png late.png --out faces.csv --scheduler {cluster.scheduler_address}"
    assert "late.png" in run(line, status=1).err
    first = Path("faces.csv").read_text().splitlines()
    Image.fromarray(collins).save("late.png")
    Image.fromarray(np.roll(collins, 9, 1)).save("collins.png")
    with caplog.at_level(logging.INFO, "probface"):
        run(line)
        run(f"{line} --seed 1")
    assert [text for text in caplog.messages if "skipping" in text] == ["skipping 1 of 3 files, which are finished"]
    assert Path("faces.csv").read_text().splitlines()[2].split(",")[3] != first[2].split(",")[3]


def numbered(folder, count):
    paths = [folder / f"{number}.txt" for number in range(count)]
    for path in paths:
        path.write_text(path.stem)
    return paths


def test_a_lost_worker_loses_no_file(cluster, tmp_path):
    def work(path):
        if path.stem == "3" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"number": np.array([int(path.read_text())])}

    tables = run_on_cluster(work, numbered(tmp_path, 8), cluster.scheduler_address, None, "")
    assert [table["number"].item() for table in tables] == list(range(8))
    assert (tmp_path / "died").exists()
    with Client(cluster) as client:
        client.wait_for_workers(2)


def test_an_interrupted_run_keeps_what_it_finished(cluster, tmp_path):
    def work(path):
        for call in range(9):
            with suppress(FileExistsError):
                (tmp_path / f"call{call}").mkdir()
                break
        if call == 3:
            time.sleep(2)  # so that the other results arrive first
            raise RuntimeError("interrupted")
        return {"call": np.array([call])}

    arguments = work, numbered(tmp_path, 4), cluster.scheduler_address, tmp_path / "out.csv", ""
    with pytest.raises(RuntimeError, match="interrupted"):
        list(run_on_cluster(*arguments))
    assert sorted(table["call"].item() for table in run_on_cluster(*arguments)) == [0, 1, 2, 4]


def test_a_foreign_file_is_not_taken_for_the_journal(cluster, tmp_path):
    (tmp_path / "out.csv.finished").write_text("my notes\n" * 50)
    with pytest.raises(ProbfaceError, match=r"out\.csv\.finished"):
        list(run_on_cluster(dict, numbered(tmp_path, 1), cluster.scheduler_address, tmp_path / "out.csv", ""))
    assert (tmp_path / "out.csv.finished").read_text() == "my notes\n" * 50


def test_a_malformed_address_is_named(run):
    assert "nonsense://: is no Dask scheduler" in run("align hopper.png --scheduler nonsense://", status=1).err
