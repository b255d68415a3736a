#!/usr/bin/env bash
# Lint, types and tests. Arguments are passed to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" dev,atari,slurm,tensorboard,wandb
cd "$ROOT"
ruff check .
ruff format --check .
mypy
pytest --numprocesses 2 "$@"
