#!/usr/bin/env bash
# Trains Scout on ObstructedMaze-1Dl, then evaluates it. Arguments are passed to `train`.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
run=$(torchbeast-ext train --env MiniGrid-ObstructedMaze-1Dl-v0 --stop_at_return 0.9 --savedir "$ROOT/runs" "$@")
torchbeast-ext eval "$run"
