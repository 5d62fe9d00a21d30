#!/usr/bin/env bash
# The command line and the request that `1bit serve` uses, against each way of finding a model.
source "$(dirname "$0")/lib.sh"

question=$(python -c 'import json, sys; q = json.load(sys.stdin); del q["source"]; print(json.dumps(q))' \
  <"$tests/../config/route-question.json")
mkdir -p laya/gguf && touch laya/gguf/laya_typed_decisions_q8_0.gguf
child() {
  printf '{"state":"%s","questions":{"cls":%s}}\n' "$CODE" "$question" "" "$question" |
    turnout daemon laya/gguf/*.gguf --family typed-decisions --device hrx 2>child.log
}

expect "with no checkpoint it fails" "$(HF_HUB_CACHE=none child || echo "status $?")" "status 1"
expect "and names the remedy" "$(<child.log)" "*turnout fetch laya-typed-decisions*"

TURNOUT_MODEL=default child >lines
expect "the first line is ready" "$(sed -n 1p lines)" '{"status":"ready",*'
expect "the classifier answers" "$(sed -n 2p lines)" '*"cls":{"type":"choice","choice":"code",*"confidence":0.9*wording*'
expect "an empty state is answered" "$(sed -n 3p lines)" '*"choice":*'

PYTHONPATH=$tests/../scripts/parity python -c \
  'import pathlib, seeded, sys; seeded.materialise(*map(pathlib.Path, sys.argv[1:]))' "$tests/data/tiny/laya" laya/typed-decisions
expect "the checkpoint around the GGUF answers" "$(child | sed -n 2p)" '{"model":"laya-typed-decisions","answers":{"cls":*'
expect "and is named" "$(<child.log)" "*loaded laya-typed-decisions from */laya/typed-decisions*"
