#!/usr/bin/env bash
# The scorer in docs/reference/scorers.md works as printed, and takes over from one that crashes.
source "$(dirname "$0")/lib.sh"

sed -n '/^# scorer.sh/,/^```/p' "$tests/../docs/reference/scorers.md" | sed '$d' >scorer.sh
printf '{"state":"%s"}\n' "a function" "a question" |
  turnout daemon --scorer-command "flaky=python $tests/support/fake_scorer.py crash" \
    --scorer-command "shell=sh scorer.sh" >lines 2>daemon.log
expect "one reply a line" "$(wc -l <lines | tr -d ' ')" 3
expect "the first" "$(sed -n 2p lines)" '{"class":"code",*"scorer":"shell",*'
expect "the second" "$(sed -n 3p lines)" '{"class":"short",*"scorer":"shell",*'
