"""Peak memory of `vprim synth` for 10,000 and for 100,000 easy mazes, which need 3 GB of temporary disk space.

python benchmarks/synthesis_memory.py
"""

import os
import sys
from tempfile import TemporaryDirectory

if __name__ == "__main__":
    for count in (10_000, 100_000):
        with TemporaryDirectory() as folder:
            arguments = ["synth", "maze", f"--count={count}", "--set=levels=easy", "--set=side=384", f"--out={folder}"]
            command = [sys.executable, "-c", "from vprim_cli.main import main; main()", *arguments]
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        if status:
            sys.exit(1)
        # Linux reports the largest of the process and its workers, in KiB.
        print(f"{count} samples: largest process {usage.ru_maxrss / 1024:.0f} MiB, {usage.ru_utime:.0f} CPU-s")
