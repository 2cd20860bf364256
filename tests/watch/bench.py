"""`python -m tests.watch.bench`: the watch's benchmark on a machine with no GPU, over the stand-in driver."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import QUALIFY
from tests.support.standin import Standin, build_nvml

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        standin = Standin(Path(folder, "host"), build_nvml(Path(folder, "nvml")), Path(folder, "no-kernels"))
        subprocess.run([*QUALIFY, "bench", "--only", "watch"], env=standin.with_gpus(8).environment, check=True)
