#!/usr/bin/env bash
# An LLM server runs the daemon as its child, and each class reaches the backend that it should.
source "$(dirname "$0")/lib.sh"

backend coder && backend small && backend general
echo '{"default": "general", "classes": {"code": {"device": "coder"}, "short": {"device": "small"}}}' >policy.json
launch server python "$tests/support/fake_llm_server.py" coder="$coder" small="$small" general="$general" \
  -- turnout daemon --route-policy policy.json

expect code "$(ask "$server" "$CODE")" "code 0.?? coder via coder"
expect prose "$(ask "$server" "$PROSE")" "prose 0.?? general via general"
expect short "$(ask "$server" "$SHORT")" "short 0.?? small via small"
expect long_doc "$(ask "$server" "$(printf 'word %.0s' {1..300})")" "long_doc 1.00 general via general"
expect "a later turn keeps its target" "$(ask "$server" "$CODE" "Here it is." "$SHORT")" "code * via coder"
expect "and is no new decision" "$(grep -c 'source: model' server.log)" 3
