#!/usr/bin/env bash
# One experiment through PolyBeast: the servers, then the learner, then the clean-up.
#
#   run_scripts/polybeast.sh ENV [learner flags]
#
# NUM_SERVERS sets the number of servers: 1 by default, which is all that the compiled engine needs.
set -euo pipefail
[ $# -ge 1 ] || { echo "usage: $0 ENV [learner flags]" >&2; exit 2; }
[ -n "${VIRTUAL_ENV:-}" ] || source "$(dirname "$0")/setup.sh"

served=()  # the flags that describe the environment go to the servers too
words=("$@")
for ((i = 1; i < $#; i++)); do
  flag=${words[i]%%=*}
  case "--$(tr - _ <<<"${flag#--}")" in
    --plugin | --wrapper | --view_size | --engine | --episodic_life | --world | --field)
      [ "$flag" != "${flag#--}" ] || continue
      served+=("${words[i]}")
      next=${words[i + 1]:---}
      [ "$flag" != "${words[i]}" ] || [ "$next" != "${next#--}" ] || served+=("$next")
      ;;
  esac
done

sockets=$(mktemp -d)
address="unix:$sockets/env"
clean_up() {
  kill $(jobs -p) 2>/dev/null || true  # on SIGTERM the learner saves, and the servers remove their sockets
  wait
  rm -rf "$sockets"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

python -m torchbeast_ext.polybeast_env --pipes_basename "$address" --env "$1" --num_servers "${NUM_SERVERS:-1}" \
  ${served[@]+"${served[@]}"} &
python -m torchbeast_ext.polybeast_learner --pipes_basename "$address" "${@:2}" &
wait -n  # for the first to end: the learner, unless the servers fail
