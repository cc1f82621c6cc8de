"""The committed package, run from empty environments away from the checkout: `python -m benchmarks.installs`.

The wheel gets the oldest dependencies that pyproject.toml allows, and the install from git the newest.
"""

import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_SECONDS_FOR_HELP = 0.3


def try_install(folder, *requirements):
    venv.create(folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *requirements], check=True)

    def program(*arguments):
        start, environment = time.perf_counter(), {"HOME": str(folder)}
        command = [folder / "venv/bin/aidge-onnx", *arguments]
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        return time.perf_counter() - start, output.splitlines()[0]

    print(program("--version")[1])
    for model in "digits_cnn", "looped_transformer":
        print(program("check", ROOT / f"models/{model}.onnx", "--html", "report.html")[1])
    assert list(folder.glob("venv/lib/*/site-packages/aidge_onnx/py.typed"))
    seconds = min(program("--help")[0] for _ in range(10))
    print(f"--help takes {seconds:.2f} s")
    return seconds <= MOST_SECONDS_FOR_HELP


if __name__ == "__main__":
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    source = f"git+{ROOT.as_uri()}"
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", first, source], check=True)
        oldest = [dependency.replace(">=", "==") for dependency in dependencies]
        held = [try_install(Path(first), *Path(first).glob("*.whl"), *oldest), try_install(Path(second), source)]
    sys.exit(not all(held))
