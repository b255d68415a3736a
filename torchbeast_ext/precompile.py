"""`python -m torchbeast_ext.precompile` fills Numba's cache, so that the first real run starts at once."""

import io
import sys
import tempfile
from contextlib import redirect_stderr

import torchbeast_ext

if __name__ == "__main__":
    print("Compiling. This takes about 30 s, once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        task = {"env": "MiniGrid-Empty-5x5-v0", "total_steps": 4096, "savedir": folder}
        torchbeast_ext.train(**task)
        torchbeast_ext.train(**task, preset="thesis")
