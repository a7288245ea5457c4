"""The project as it appears from within its copy."""

import dataclasses
import os
import re
import sys

from dagqa.project import Deployment, Project
from dagqa.sandbox.mirror import Mirror
from dagqa.sandbox.paths import is_within


def relocate(project: Project, deployment: Deployment, mirror: Mirror) -> tuple[Project, Deployment]:
    """Move the project's paths, and those of this process that lead into it."""
    mention = re.compile(rf"(?<![\w.-]){re.escape(str(project.root))}(?![\w.-])")

    def text(value: str) -> str:
        return mention.sub(lambda found: mirror.base + found[0], value)

    def moved(each: Deployment) -> Deployment:
        return dataclasses.replace(
            each,
            dags=mirror.inside(each.dags),
            home=mirror.inside(each.home),
            import_paths=tuple(map(mirror.inside, each.import_paths)),
            mounts={alias: mirror.inside(folder) for alias, folder in each.mounts.items()},
            env={name: text(value) for name, value in each.env.items()},
            variables={key: text(value) for key, value in each.variables.items()},
            connections={
                key: text(fields)
                if isinstance(fields, str)
                else {name: text(value) if isinstance(value, str) else value for name, value in fields.items()}
                for key, fields in each.connections.items()
            },
        )

    installed = (sys.prefix, sys.base_prefix)
    sys.path[:] = [path if is_within(path, *installed) else text(path) for path in sys.path]
    for name, value in os.environ.items():
        if name.startswith(("AIRFLOW_VAR_", "AIRFLOW_CONN_")):
            os.environ[name] = text(value)
    deployments = {id(each): moved(each) for each in project.deployments}
    return dataclasses.replace(
        project,
        root=mirror.inside(project.root),
        deployments=tuple(deployments.values()),
        files={path: deployments[id(each)] for path, each in project.files.items()},
        skipped={path: deployments[id(each)] for path, each in project.skipped.items()},
    ), deployments[id(deployment)]
