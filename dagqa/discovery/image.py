"""Works out what Airflow can import inside the project's own container, when its Compose file and image tell."""

import posixpath
import re
from pathlib import Path

from dagqa.discovery.environment import Compose, dockerfile_instructions
from dagqa.project import Container, host_path
from dagqa.source.files import read_text

_OFFICIAL = re.compile(r"(?:docker\.io/)?apache/airflow(?:[:@]|$)")
_HOME = "/opt/airflow"
# After any of these the project's code may be importable from anywhere.
_INSTALLS_LOCAL_CODE = re.compile(
    r"(?:^|\binstall\b.*\s)(?:-e\s|--editable|[\"']?\.(?:[/\[\s\"']|$)|file:)|\binstall\b(?:\s+--?[\w-]+)*(?<!-r)\s+/"
    r"|\b(?:poetry|pdm|pipenv|flit) install|\buv sync|setup\.py|\.whl\b|\.pth\b|site-packages|\b(?:ln|cp|mv) ",
    re.MULTILINE,
)


def read_container(compose: Compose, folders: list[Path], env: dict[str, str], dags: Path) -> Container | None:
    """Return None unless the DAG folder is seen to go into Airflow's official image, with nothing left in doubt."""
    built = [folder / name for folder in folders for name in ("Dockerfile", "dockerfile") if (folder / name).is_file()]
    dockerfile, context = compose.build or ((built[0], built[0].parent) if built else (None, dags))
    instructions = dockerfile_instructions(dockerfile) if dockerfile else []
    images = [rest.split()[0] for word, rest in instructions if word == "FROM"][-1:] or compose.images
    shown_by = compose.file or dockerfile
    if not shown_by or compose.has_other_parts or not any(map(_OFFICIAL.match, images)):
        return None
    texts = [read_text(file) for file in (compose.file, dockerfile) if file]
    texts += [read_text(file) for file in (*context.glob("requirements*.txt"), *context.glob("*entrypoint*"))]
    text = re.sub(r"(?m)(?:^|\s)#.*", "", "\n".join(texts).replace("\\\n", " "))
    if _INSTALLS_LOCAL_CODE.search(text) or ("PYTHONPATH" in text and "PYTHONPATH" not in env):
        return None

    home = env.get("AIRFLOW_HOME", _HOME)
    contents = _copied(instructions, context, home)
    stated = re.sub(r"\$\{?PYTHONPATH\}?", "", _expanded(env.get("PYTHONPATH", ""), home))
    if contents is None or "$" in stated:
        return None
    contents |= compose.volumes | compose.mounted_files
    dags_folder = env.get("AIRFLOW__CORE__DAGS_FOLDER", f"{home}/dags").rstrip("/")
    if host_path(dags_folder, contents) != dags:
        return None
    # An empty entry stands for the working directory.
    entries = [posixpath.normpath(posixpath.join(home, entry)) for entry in stated.split(":")] if stated else []
    plugins = env.get("AIRFLOW__CORE__PLUGINS_FOLDER", f"{home}/plugins").rstrip("/")
    return Container(shown_by, (*entries, f"{home}/config", plugins, dags_folder), contents)


def _copied(instructions: list[tuple[str, str]], context: Path, home: str) -> dict[str, Path] | None:
    """Return what `COPY` and `ADD` put where, or None when one of them cannot be followed."""
    contents: dict[str, Path] = {}
    folder = _HOME
    for word, rest in instructions:
        paths = [each for each in re.findall(r'[^\s\[\]",]+', _expanded(rest, home)) if not each.startswith("--")]
        if word == "WORKDIR" and paths:
            folder = posixpath.join(folder, paths[0])
        if word not in ("COPY", "ADD") or "--from" in rest:
            continue
        for source in paths[:-1]:
            file, target = (context / source).resolve(), posixpath.join(folder, paths[-1])
            if file.is_file() and (target.endswith(("/", "/.")) or len(paths) > 2):
                target = posixpath.join(target, file.name)
            target = posixpath.normpath(target)
            if "$" in target or not file.exists() or (file.is_dir() and target in contents):
                return None
            contents[target] = file
    return contents


def _expanded(text: str, home: str) -> str:
    return re.sub(r"\$\{?AIRFLOW_HOME\}?", lambda _: home, text)
