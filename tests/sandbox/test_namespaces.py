"""What is particular to the first sandbox."""

import json
import os
import socket
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.machines import Machine, new_site, require


def test_a_project_with_many_mounts_in_it_is_writable_throughout():
    with new_site() as (site, root):
        mounts = {str(root / f"volumes/v {number}"): "64k" for number in range(200)}
        for folder in mounts:
            os.makedirs(folder)
        (root / "beside.txt").write_text("a")
        (root / "large.bin").write_bytes(bytes(2**21))
        code = "sh('echo b >> beside.txt; echo > \"volumes/v 150/new\"; echo >> large.bin')"
        job = Machine("namespaces", "namespace-root").run(site, {"root": root, "mounts": mounts, "jobs": {"job": code}})
        assert (root / "beside.txt").read_text() == "a"
    assert {"beside.txt", "volumes/v 150/new"} <= {*job["job"]["changed"]}
    assert job["job"]["refusals"] == ["write large.bin"]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs a folder of another user")
@pytest.mark.parametrize("mode", [0o755, 0o777], ids=oct)
def test_a_hidden_failure_to_write_in_another_users_folder_is_reported(mode):
    with new_site() as (site, root), tempfile.TemporaryDirectory() as foreign:
        os.chmod(foreign, mode)
        plan = {"root": root, "jobs": {"job": f"sh('echo x >> {foreign}/out || true')"}}
        assert Machine("namespaces", "ordinary").run(site, plan)["job"]["refusals"] == [f"write {foreign}/out"]
        assert not Path(foreign, "out").exists()


def test_without_a_monitor_the_kernels_counters_show_a_connection():
    with new_site() as (site, root), socket.create_server(("127.0.0.1", 0)) as server:
        jobs = {"quiet": "sh('true')", "loud": f"sh('echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}')"}
        results = Machine("namespaces").run(site, {"root": root, "refused": ["seccomp"], "jobs": jobs})
    assert (results["quiet"]["refusals"], results["loud"]["refusals"]) == ([], ["reach the network"])


def test_a_worker_that_wrote_only_to_the_scratch_folder_is_used_again():
    with new_site() as (site, root):
        jobs = {"first": "(workspace.scratch / 'x').touch(); sys.seen = True", "second": "result = sys.seen"}
        assert Machine("namespaces").run(site, {"root": root, "jobs": jobs})["second"]["result"] is True


def test_landlock_is_preferred_where_the_overlay_cannot_keep_attributes():
    require("landlock")
    with new_site() as (site, root):
        plan = {"root": root, "refused": ["setxattr"], "jobs": {}}
        results = json.loads(Machine("namespaces", "ordinary").start(site, plan).communicate()[0])
    assert results["sandbox"] == "landlock"
    assert "Linux 6.6" in results["refused"]["namespaces"]
