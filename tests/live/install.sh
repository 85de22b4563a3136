#!/bin/sh
# Installs llama.cpp's server and a small open model (5 GB on disk) outside the checkout, once.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
target=${CALLGATE_TEST_LIVE:-${XDG_CACHE_HOME:-$HOME/.cache}/callgate-test-live}
mkdir -p "$target"

if [ ! -x "$target/llama/bin/llama-server" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "llama.cpp is installed with micromamba. Install that, and run this again." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$target/llama" --channel conda-forge 'llama.cpp=9222=cpu*'
fi

if [ ! -f "$target/model.gguf" ]; then
    "$here/../../.venv/bin/uv" run --quiet --no-project --with gguf==0.19.0 --with huggingface-hub==2.9.0 \
        --with ml-dtypes==0.7.0 --with safetensors==0.8.0 "$here/build_model.py" "$target/model.gguf"
fi
