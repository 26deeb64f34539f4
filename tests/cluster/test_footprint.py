"""The tests' own instruments bear with processes that change what is being counted."""

import os
import shutil

from footprint import files_under


def test_a_folder_that_goes_during_the_walk_is_left_out(tmp_path, monkeypatch):
    for name in ("kept", "pruned"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.sst").write_text("rows")
    scandir = os.scandir

    def prune_and_scan(folder):
        if folder == str(tmp_path / "pruned"):
            shutil.rmtree(folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", prune_and_scan)
    assert {path: file.st_size for path, file in files_under(tmp_path).items()} == {tmp_path / "kept/1.sst": 4}
    assert not (tmp_path / "pruned").exists()
