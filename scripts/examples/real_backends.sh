#!/usr/bin/env bash
# Routes three requests to two `transformers serve` processes, which Turnout starts on demand.
# TRANSFORMERS names that program; without it, the first run installs it under build/.
source "$(dirname "$0")/lib.sh"
export HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_UPDATE_CHECK=1
model=HuggingFaceTB/SmolLM2-135M-Instruct

if [ -z "${TRANSFORMERS:-}" ]; then
  TRANSFORMERS=$root/build/serving/bin/transformers
  if [ ! -x "$TRANSFORMERS" ]; then
    "$bin/python" -m venv "$root/build/serving"
    "$root/build/serving/bin/pip" install --quiet torch 'transformers[serving]' requests pillow
  fi
fi

target() {
  local port && port=$(free_port)
  echo "{\"url\": \"http://127.0.0.1:$port\", \"model\": \"$model\", \"context\": 8192,
         \"command\": [\"$TRANSFORMERS\", \"serve\", \"$model\", \"--host\", \"127.0.0.1\", \"--port\", \"$port\"]}"
}
cat >"$scratch/policy.json" <<JSON
{"default": "general", "classes": {"code": {"device": "coder"}},
 "targets": {"general": $(target), "coder": $(target)}}
JSON

port=$(free_port)
"$bin/turnout" serve --port "$port" --route-policy "$scratch/policy.json" 2>"$scratch/log" &
started+=($!)
await "http://127.0.0.1:$port/health"
for text in "${requests[@]}"; do
  echo "> $text"
  get -i "http://127.0.0.1:$port/v1/chat/completions" \
    -d "{\"messages\": [{\"role\": \"user\", \"content\": \"$text\"}], \"max_tokens\": 24}" |
    grep -oE 'X-1bit-Route: .*|"content":"([^"\\]|\\.)*"' || { tail -n 30 "$scratch/log" && exit 1; }
done
