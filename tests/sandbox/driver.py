"""Plays the front end in a process of its own: `python -m tests.sandbox.driver PLAN` prints the jobs' results."""

import errno
import json
import os
import sys
from pathlib import Path

from dagqa.config.settings import Limits, Settings
from dagqa.pool import JobRequest, Lost, Pool
from dagqa.project import Deployment, Project
from dagqa.sandbox import linux
from dagqa.worker.job import Call, Step
from tests.sandbox import jobs


def refuse(*calls):
    """As Docker's default profile does, for this process and all that it starts."""
    from seccompy import Filter

    rules = Filter()
    for call in calls:
        rules.errno(call, errno.EPERM)
    rules.load()


def become_root_of_a_user_namespace():
    user, group = os.geteuid(), os.getegid()
    linux.unshare(linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def project_at(root, sandbox="auto", **limits):
    deployment = Deployment(root / "dags", root, (root,), {"/opt/airflow": root}, env={"DATA": f"{root}/data"})
    settings = Settings(sandbox=sandbox, limits=Limits(**limits))
    return Project(root, settings, None, (deployment,), {"dags/a.py": deployment})


def run(pool, code, seconds=30, reads_only=False):
    order = JobRequest(Call(jobs.run, code), pool.project.deployments[0], Step("job", seconds), reads_only)
    result = pool.run(order)
    return result._asdict() | {"trace": list(map(str, result.trace))} if isinstance(result, Lost) else result


def main(plan):
    if plan.get("user_namespace"):
        become_root_of_a_user_namespace()
    for folder, size in plan.get("mounts", {}).items():
        linux.mount("tmpfs", folder, "tmpfs", options=f"size={size}")
    refuse(*plan.get("refused", ()))
    if "command" in plan:
        os.chdir(plan["root"])
        os.execv(sys.executable, [sys.executable, "-m", "dagqa", *plan["command"]])
    pool = Pool(project_at(Path(plan["root"]), plan.get("sandbox", "auto"), **plan.get("limits", {})))
    try:
        seconds = plan.get("seconds", {})
        results = {name: run(pool, code, seconds.get(name, 30)) for name, code in plan["jobs"].items()}
        print(json.dumps({"sandbox": pool.sandbox, "refused": pool.refused, **results}))
    finally:
        pool.close()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
