#!/usr/bin/env bash
# `turnout serve` in front of three fake backends, one of which it starts itself.
source "$(dirname "$0")/lib.sh"

backend general && backend coder
coder_pid=${started[1]}
port=$(PYTHONPATH=$tests/support python -c 'import fake_backend; print(fake_backend.free_port())')
cat >policy.json <<JSON
{"default": "general",
 "classes": {"code": {"device": ["coder", "general"]}, "short": {"device": "small"}},
 "targets": {"general": {"url": "$general"}, "coder": {"url": "$coder"},
             "small": {"url": "http://127.0.0.1:$port",
                       "command": ["python", "$tests/support/fake_backend.py", "small", "$port"]}}}
JSON
launch server turnout serve --port 0 --route-policy policy.json

expect code "$(ask "$server" "$CODE")" "code 0.?? coder via coder"
expect prose "$(ask "$server" "$PROSE")" "prose 0.?? general via general"
expect "the lazy target has not started" "$(grep -c 'starting target' server.log || true)" 0
expect "short starts it" "$(ask "$server" "$SHORT")" "short 0.?? small via small"
expect "a later turn keeps its target" "$(ask "$server" "$CODE" "Here it is." "$SHORT")" "code * via coder"
kill "$coder_pid" && wait "$coder_pid" || true
expect failover "$(ask "$server" "$CODE")" "code 0.?? general via general"
expect "three decisions in all" "$(grep -c 'route: ' server.log)" 3

expect "no checkpoint" "$(HF_HUB_CACHE=none turnout serve --model laya 2>&1 || true)" "*turnout fetch laya*"
