#!/bin/sh
# Installs the agents pinned in package.json, and a Node new enough for them, outside the checkout.
# Running it again does nothing unless the pins changed.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
target=${CALLGATE_TEST_AGENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/callgate-test-agents}
mkdir -p "$target"
cd "$target"
PATH=$target/node/bin:$PATH

if ! node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "The agents need Node 22 or later. Install it, or micromamba, and run this again." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$target/node" --channel conda-forge 'nodejs>=22'
fi

if ! cmp -s "$here/package.json" installed.json; then
    rm -rf installed.json node_modules
    cp "$here/package.json" package.json
    npm install --no-package-lock --no-audit --no-fund --loglevel=error
    cp package.json installed.json
fi
echo "The agents are installed in $target."
