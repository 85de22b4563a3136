#!/bin/sh
# Installs a Kubernetes control plane, buildah and a Debian base tree outside the checkout, once. Run as root.
set -eu

target=${CALLGATE_TEST_DEPLOY:-${XDG_CACHE_HOME:-$HOME/.cache}/callgate-test-deploy}
mkdir -p "$target"

if [ ! -x "$target/tools/bin/buildah" ]; then
    micromamba create --quiet --yes --prefix "$target/tools" --channel conda-forge \
        buildah=1.43.0 etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-server=1.34.3
fi
if ! dpkg -s debootstrap netavark >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq debootstrap netavark >/dev/null
fi

# Stands in for python:3.11-slim, so that no image registry is needed.
if [ ! -d "$target/base" ]; then
    rm -rf "$target/unfinished"
    debootstrap --variant=minbase --include=python3-venv,python3-pip,python-is-python3 bookworm \
        "$target/unfinished" >/dev/null
    rm -rf "$target"/unfinished/var/cache/apt/archives/*.deb "$target"/unfinished/dev/*
    mv "$target/unfinished" "$target/base"
fi
