"""Times a round of `dagqa check --watch` in the current folder, from the save of a DAG file to the last line."""

import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.timing import time_steps

_THINKING_SECONDS = 1


def main(file: Path) -> None:
    original, edits = file.read_text(), itertools.count(51)
    with subprocess.Popen(
        [sys.executable, "-m", "dagqa", "check", "--watch"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as watch:

        def await_verdict() -> None:
            verdict = next(line for line in watch.stdout if line.startswith(("Passed", "Failed")))
            assert verdict.startswith("Passed"), verdict

        def edit() -> float:
            time.sleep(_THINKING_SECONDS)
            began = time.perf_counter()
            file.write_text(original.replace("range(50)", f"range({next(edits)})"))
            await_verdict()
            return time.perf_counter() - began

        try:
            await_verdict()
            print(time_steps(edit, 5))
        finally:
            watch.send_signal(signal.SIGINT)
            watch.wait()
            file.write_text(original)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
