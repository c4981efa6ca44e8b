#!/usr/bin/env bash
# Gradescope runs this once, as it builds the image. It makes source/venv.
set -euo pipefail
cd "$(dirname "$0")"
[ -f requirements.txt ] || cd source

# The course needs Python 3.11, and Gradescope's default image, Ubuntu 22.04, has 3.10.
python=python3
if ! python3 -c "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null; then
  python3 -c "import sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null || python=python3.11
  export DEBIAN_FRONTEND=noninteractive
  if ! { apt-get update && apt-get install -y "$python" "$python-venv"; }; then
    echo "cannot install Python 3.11; choose a base image of Ubuntu 22.04 or later" >&2
    exit 1
  fi
fi
"$python" -m venv venv
venv/bin/python -m pip install --quiet -r requirements.txt

model="@model"
if [ -n "$model" ]; then  # download it now, and not for each submission
  venv/bin/python -c "import minitransformer as mt; mt.load('$model')"
fi
