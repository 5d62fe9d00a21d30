# Sourced by the examples: a scratch folder, and processes that end with the script.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
bin=$("$root/scripts/setup" http)/bin
scratch=$(mktemp -d)
export XDG_STATE_HOME=$scratch # so that no state file is left behind
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

requests=("Write a Python function that reverses a string." "What is the capital of Peru?" "Explain why the sky is blue.")

free_port() { "$bin/python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
get() { curl -fsS --noproxy '*' "$@"; }
await() { # an address, for as long as the process that was started last lives
  until get --max-time 5 "$1" >/dev/null 2>&1; do
    kill -0 "$!" 2>/dev/null && [ $SECONDS -lt 3600 ] || return 1
    sleep 0.2
  done
}
