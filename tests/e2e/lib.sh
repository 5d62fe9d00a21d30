# Sourced by each shell test: a scratch folder, fake backends, and checks.
set -euo pipefail
tests=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$("$tests/../scripts/setup" dev)/bin:$PATH
unset "${!TURNOUT_@}"
scratch=$(mktemp -d)
export XDG_STATE_HOME=$scratch # not the user's own
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

CODE="Write a Rust function that sums a slice."
PROSE="Write an essay on why the Roman Empire fell."
SHORT="What is the capital of Peru?"

expect() { # WHAT FOUND PATTERN
  [[ $2 == $3 ]] || { echo "FAIL: $1: got '$2', wanted '$3'" >&2 && tail -n 20 ./*.log >&2 && exit 1; }
  echo "ok: $1"
}

url_in() { # FILE: waits for an address to appear in it
  for _ in $(seq 600); do grep -om1 'http://127[0-9.:]*' "$1" 2>/dev/null && return || sleep 0.1; done
  cat "$1" >&2 && return 1
}

launch() { # NAME COMMAND...: runs it in the background, and sets $NAME to its address
  "${@:2}" >"$1.log" 2>&1 &
  started+=($!)
  url=$(url_in "$1.log")
  printf -v "$1" %s "$url"
}

backend() { launch "$1" python "$tests/support/fake_backend.py" "$1"; }

ask() { # URL TURN...: prints the route header, then the name of the backend that answered
  local url=$1 turns="" roles=(user assistant) i=0
  for text in "${@:2}"; do turns+="${turns:+,}{\"role\":\"${roles[i++ % 2]}\",\"content\":\"$text\"}"; done
  curl -sS --noproxy '*' -D headers -o body "$url/v1/chat/completions" -d "{\"messages\":[$turns]}"
  echo "$(sed -n 's/^X-1bit-Route: //ip' headers | tr -d '\r') via $(grep -o '"content": "[a-z]*' body | cut -d'"' -f4)"
}
