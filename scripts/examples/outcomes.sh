#!/usr/bin/env bash
# The whole loop on two real models: collect outcomes, train on them, and route by the result.
#   outcomes.sh SMALL.gguf LARGE.gguf     (llama-server must be on PATH)
source "$(dirname "$0")/lib.sh"
[ $# = 2 ] || { echo "usage: $0 SMALL.gguf LARGE.gguf" >&2 && exit 1; }

small=$(free_port) large=$(free_port) proxy=$(free_port)
for server in "$small $1" "$large $2"; do
  llama-server -m "${server#* }" --port "${server%% *}" -c 512 -np 1 -t 1 --temp 0 >>"$scratch/llama.log" 2>&1 &
  started+=($!)
  await "http://127.0.0.1:${server%% *}/health" || { cat "$scratch/llama.log" >&2 && exit 1; }
done
cd "$scratch"

cat >policy.json <<END
{"classes": {}, "targets": {
  "small": {"url": "http://127.0.0.1:$small", "price": {"input": 1, "output": 1}},
  "large": {"url": "http://127.0.0.1:$large", "price": {"input": 3, "output": 3}}}}
END
{
  echo text,answer
  for pair in France,Paris Japan,Tokyo Italy,Rome Spain,Madrid Egypt,Cairo Peru,Lima Kenya,Nairobi \
    Cuba,Havana Norway,Oslo Greece,Athens Poland,Warsaw Ireland,Dublin Austria,Vienna China,Beijing \
    Germany,Berlin Russia,Moscow Portugal,Lisbon Sweden,Stockholm Hungary,Budapest Chile,Santiago; do
    echo "What is the capital of ${pair%,*}?,${pair#*,}"
  done
  for n in $(seq 20); do
    a=$((13 + 17 * n % 80)) b=$((11 + 29 * n % 70))
    echo "What is $a + $b?,$((a + b))"
  done
} >questions.csv

show() { printf '\n$ turnout %s\n' "$*" && "$bin/turnout" "$@"; }
# It exits with 1 if a reply is cut off, and training does without that score.
show measure --outcomes questions.csv --route-policy policy.json --output-tokens 48 --parallel 1 --yes || true
sed -n '1p;$p' questions.outcomes.jsonl
show train questions.outcomes.jsonl --route-policy policy.json --budget 70% --out router

"$bin/turnout" serve --model router --route-policy policy.json --port "$proxy" 2>serve.log &
started+=($!)
await "http://127.0.0.1:$proxy/health" || { cat serve.log >&2 && exit 1; }
for text in "What is the capital of Canada?" "What is 38 + 47?"; do
  printf '\n%s\n' "$text"
  get -i "http://127.0.0.1:$proxy/v1/chat/completions" -H 'Content-Type: application/json' \
    -d "{\"model\": \"auto\", \"max_tokens\": 20, \"messages\": [{\"role\": \"user\", \"content\": \"$text\"}]}" |
    grep -ioE '^x-1bit-route.*|"content":"[^"]*"'
done
