#!/bin/sh
# Tests a script that uses sub-claude, with no account, network or server.
set -eu
scratch=$(mktemp -d)
export SUB_CLAUDE_BIN=fake-claude SUB_CLAUDE_HOME="$scratch/home"
export FAKE_CLAUDE_HOME="$scratch/fake" FAKE_CLAUDE_SCENARIO="$scratch/scenario.toml"
unset ANTHROPIC_BASE_URL # Or the fake would ask that server, and not the scenario.
trap 'sub-claude daemon stop > /dev/null; rm -rf "$scratch"' EXIT

cat > "$FAKE_CLAUDE_SCENARIO" <<'END'
strict = true

[[rule]]
prompt = 'summarise (\S+)'
text = "{1} is fine"
END

summaries=$(printf 'a.py\nb.py\n' | sub-claude map "summarise {}")
[ "$summaries" = "$(printf 'a.py is fine\nb.py is fine')" ]
echo passed
