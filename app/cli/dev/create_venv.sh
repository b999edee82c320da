#!/bin/sh
# Creates a virtual environment with uv in it. Run by make: create_venv.sh DIRECTORY [PYTHON]
# Without PYTHON it uses the version in .python-version, from conda-forge if it is not installed.
set -eu

directory=$1
python=${2:-}
version=$(cat .python-version)

# Prints the executable of the command $1, if it is Python 3.14 or newer. A version manager's shim
# can fail in the checkout for the lack of the pinned version, so it is also tried outside it.
resolve_python() {
  script='import sys; sys.version_info >= (3, 14) or sys.exit(1); print(sys.executable)'
  "$1" -c "$script" 2>/dev/null || (cd / && "$1" -c "$script" 2>/dev/null)
}

# create_environment PYTHON DIRECTORY PACKAGES. Debian's Python has no ensurepip by default.
create_environment() {
  "$1" -m venv --clear --without-pip "$2"
  if "$2/bin/python" -m ensurepip >/dev/null 2>&1; then
    "$2/bin/python" -m pip install --quiet $3
  elif "$1" -m pip --version >/dev/null 2>&1; then
    "$1" -m pip --python "$2/bin/python" install --quiet $3
  else
    echo "$1 has neither ensurepip nor pip. On Debian or Ubuntu: apt install python3-venv" >&2
    exit 1
  fi
}

report_old_python() {
  echo "Warmloop needs Python 3.14 or newer, and $1 is not." \
    "Name another, as in: make dev PYTHON=/usr/local/bin/python3.14" >&2
  exit 1
}

if [ -n "$python" ]; then
  python=$(resolve_python "$python") || report_old_python "$2"
elif ! python=$(resolve_python "python$version"); then
  python=$(resolve_python python3) || report_old_python python3
  if ! "$python" --version | grep -qF "Python $version."; then
    echo "Downloading Python $version from conda-forge, once." >&2
    create_environment "$python" "$directory" "click py-rattler"
    python=$(PYTHONPATH=$PWD "$directory/bin/python" -c "from app.cli.dev import conda
print(conda.installed('python-$version', 'python $version.*', 'python-gil'))")
    python=$python/bin/python
  fi
fi
create_environment "$python" "$directory" uv
