"""The soak's instruments see a leak, and nothing else."""

import os
import random

import pytest
from footprint import MIB
from soak import count_open_files, disk_use, is_flat

READINGS = 600  # About as many as 45 minutes give.


@pytest.mark.parametrize(
    ("kind", "level", "noise", "leak"),
    [("memory in MiB", 60, 8, 24), ("open files", 40, 6, 24), ("threads", 12, 1, 6), ("disk in MiB", 100, 40, 160)],
)
def test_a_leak_is_told_from_noise_and_from_warming_up(kind, level, noise, leak):
    draw = random.Random(1)
    steady = [level * min(1, turn / 100) + draw.uniform(-noise, noise) for turn in range(READINGS)]
    assert is_flat(kind, steady)
    assert not is_flat(kind, [value + leak * turn / READINGS for turn, value in enumerate(steady)])


def test_an_open_table_counts_only_once_it_is_deleted(tmp_path):
    before = count_open_files(os.getpid())
    with (tmp_path / "log").open("wb"), (tmp_path / "1.sst").open("wb"):
        assert count_open_files(os.getpid()) == before + 1
        (tmp_path / "1.sst").unlink()
        assert count_open_files(os.getpid()) == before + 2


def test_a_linked_file_counts_once(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(MIB))
    (tmp_path / "link").hardlink_to(tmp_path / "rows")
    (tmp_path / "train.log").write_text("grows")
    assert disk_use(tmp_path, but=("train.log",)) == 1
