#!/usr/bin/env bash
# Install raytrain on an Ubuntu node of a `ray up` cluster, from the copy of the checkout that holds this script.
# Arguments go to `pip install`.
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/raytrain-venv

if ! python3 -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))'; then
    echo "raytrain needs Python 3.14, but this image has $(python3 --version). Use Ubuntu 26.04." >&2
    exit 1
fi

if ! python3 -c 'import ensurepip' 2>/dev/null; then
    # A new machine updates itself as it boots, and holds apt's locks meanwhile.
    for _ in {1..30}; do
        sudo apt-get update -q && sudo DEBIAN_FRONTEND=noninteractive apt-get install -qy python3-venv && break
        sleep 10
    done
fi

python3 -m venv "$venv"
# Ray's autoscaler adds workers through the cloud's own SDK.
"$venv/bin/pip" install --no-cache-dir --constraint "$source/cluster/pins.txt" "${source}[all]" boto3 google-api-python-client "$@"

# The launcher reads ~/.bashrc before every command, and jobs inherit the PATH of `ray start`.
activate="source $venv/bin/activate"
grep -qxF "$activate" ~/.bashrc || echo "$activate" >> ~/.bashrc
