#!/bin/sh
# Prepares an EMR node: install.sh MINUTES PYTHON VENV REQUIREMENTS SOURCE_ARCHIVE
set -eu
minutes=$1 python=$2 venv=$3 requirements=$4 archive=$5

# First, so that it holds even if the rest hangs. EMR ends a cluster whose primary node is down.
sudo shutdown -h "+$minutes"

# Amazon Linux has no package of this Python. uv fetches a build, to where every user can run it.
if ! command -v "$python"; then
  sudo python3 -m pip install --quiet --target "$venv-uv" uv
  sudo env UV_PYTHON_INSTALL_DIR="$venv-python" UV_PYTHON_BIN_DIR="$venv-python/bin" \
    "$venv-uv/bin/uv" python install "${python#python}"
  python=$(readlink -f "$venv-python/bin/$python")
fi
sudo "$python" -m venv "$venv"
sudo "$venv/bin/python" -m pip install --quiet --requirement "$requirements"
# pip compiles the kernels for this node, with a C compiler from PyPI if the node has none.
sudo "$venv/bin/python" -m pip install --quiet --no-deps "$archive"
