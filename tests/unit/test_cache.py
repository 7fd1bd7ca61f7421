import os
import subprocess
import sys

import pytest

from tumorboard.folders import cache_entry, cache_sizes, scratch_folder, trim_cache


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TUMORBOARD_HOME", str(tmp_path / "home"))


def names():
    return sorted(entry.name for entry in cache_sizes())


def test_the_least_recently_used_entries_go_first_and_one_in_use_never(monkeypatch):
    for age, name in enumerate(["new", "middle", "old", "oldest"]):
        with cache_entry("data", name) as entry:
            (entry / "scan").write_bytes(bytes(1000))
        os.utime(entry, (0, 1000 - age))
    assert entry.parent.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("TUMORBOARD_CACHE_GB", "2.5e-6")
    with cache_entry("data", "oldest"):
        assert trim_cache() == 2000 and names() == ["new", "oldest"]
        assert trim_cache(0) == 1000
    assert trim_cache(0) == 0 and names() == []


def test_scratch_that_a_killed_process_left_is_removed_and_a_live_ones_is_not():
    script = "from tumorboard.folders import *\nwith scratch_folder(): os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    with scratch_folder() as own:
        assert len(names()) == 2
        trim_cache()
        assert names() == [own.name]
