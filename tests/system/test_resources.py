import os
import sys

import pytest

from feedline.system import resources
from feedline.system.mapping import SharedFile
from feedline.system.sizes import format_size, parse_size

V2 = {
    "membership": "0::/job/step",
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": "1000",
    "job/memory.current": "700",
    "job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
    "job/step/memory.max": "max",
}
V1_IN_A_CONTAINER = {
    "membership": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc",
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "inactive_file 300\ntotal_inactive_file 300",
}


@pytest.fixture
def sixteen_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)


@pytest.mark.parametrize("files", [V2, V1_IN_A_CONTAINER])
def test_cgroup_limits(files, tmp_path, sixteen_cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (resources.usable_cores(), resources.available_memory()) == (3, 600)


def test_ranks_share_the_cores(sixteen_cores, monkeypatch):
    assert resources.usable_cores() == 16
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert resources.usable_cores() == 4


def test_sizes():
    assert [parse_size(text) for text in ("8GB", " 1.5 GiB", "500m", "12")] == [8 * 10**9, 3 << 29, 5 * 10**8, 12]
    assert [format_size(count) for count in (12, 999_600, 2.44e9)] == ["12 B", "1 MB", "2.4 GB"]
    with pytest.raises(ValueError, match="like '8GB'"):
        parse_size("plenty")


@pytest.mark.skipif(sys.platform != "linux", reason="needs memfd")
def test_shared_memory_is_not_on_disk_where_python_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda's
    file = SharedFile()
    assert os.readlink(f"/proc/self/fd/{file.descriptor}").startswith("/memfd:")
    assert not os.get_inheritable(file.descriptor)
