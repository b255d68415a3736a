# Sourced by the other scripts: `source setup.sh [EXTRAS]` makes .venv if need be, and activates it.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
[ -x "$ROOT/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$ROOT/.venv"
source "$ROOT/.venv/bin/activate"

stamp="$ROOT/.venv/installed-${1:-base}"
wanted=$(cat "$ROOT/setup.py" "$ROOT/constraints.txt" | cksum)
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing into $ROOT/.venv" >&2
  pip install --quiet --constraint "$ROOT/constraints.txt" --editable "$ROOT${1:+[$1]}" >&2
  python -m torchbeast_ext.precompile
  echo "$wanted" >"$stamp"
fi
