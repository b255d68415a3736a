"""Imported before all else. In one of our commands, Ctrl-C exits quietly, even in the middle of an import."""

import os
import signal
import sys

_program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else os.path.basename("".join(sys.argv[:1]))
_is_ours = _program.partition(".")[0] in ("torchbeast_ext", "torchbeast-ext")
if _is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))  # whatever has something to save sets its own handler
