#!/usr/bin/env bash
# Sets novadist up in .venv beside this file, and starts it. `./launch.sh help` lists the verbs.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

usage() {
  cat <<'TEXT'
usage: ./launch.sh VERB [ARGUMENT...]
  setup                                            make .venv, and download what the demo and the tests need
  demo                                             run the whole job on synthetic audio
  test [PYTEST_ARGUMENT...]                        run the tests
  train|tune ARGUMENT...                           a run or a sweep on this machine
  doctor [ARGUMENT...]                             check its GPUs, network and storage; also after submit or slurm
  submit [RAY_OPTION...] train|tune ARGUMENT...    the same on a running Ray cluster, through `ray job submit`
  slurm [SBATCH_OPTION...] train|tune ARGUMENT...  the same as a Slurm job, from the templates in cluster/
  kuberay [KUBECTL_OPTION...]                      apply cluster/rayjob.yaml, once your image and bucket are in it
TEXT
}

# Splits the arguments at the first `train`, `tune` or `doctor` into the arrays `options` and `command`.
split_at_command() {
  options=()
  while [ $# -gt 0 ] && [ "$1" != train ] && [ "$1" != tune ] && [ "$1" != doctor ]; do
    options+=("$1")
    shift
  done
  [ $# -gt 0 ] || { usage >&2; exit 2; }
  command=("$@")
}

find_python() {
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "error: novadist needs Python 3.11 or newer. Install it, or set PYTHON to its path." >&2
  return 1
}

install() {
  # The copy of the requirements marks an install that finished, and shows when it is out of date.
  requirements=("$root/pyproject.toml" "$root/constraints.txt")
  [ "$(cat "${requirements[@]}")" = "$(cat "$venv/installed.txt" 2>/dev/null)" ] && return
  echo "Installing novadist in $venv. The first time takes a few minutes and about 7 GB." >&2
  if [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv "$venv"
  fi
  "$venv/bin/python" -m pip install --quiet --constraint "$root/constraints.txt" --editable "${root}[dev]"
  cat "${requirements[@]}" >"$venv/installed.txt"
}

setup() {
  install
  "$venv/bin/python" -m novadist demo --download-only
}

verb=${1:-help}
shift || true
export PATH=$venv/bin:$PATH
case $verb in
  setup) setup ;;
  demo) setup; exec python -m novadist demo "$@" ;;
  test) setup; cd "$root"; exec python -m pytest "$@" ;;
  train | tune | doctor) install; exec python -m novadist "$verb" "$@" ;;
  submit)
    split_at_command "$@"
    install
    exec ray job submit ${options[@]+"${options[@]}"} -- python -m novadist "${command[@]}" ;;
  slurm)
    split_at_command "$@"
    install
    exec sbatch ${options[@]+"${options[@]}"} "$root/cluster/${command[0]}.sbatch" "${command[@]:1}" ;;
  kuberay) exec kubectl apply "$@" -f "$root/cluster/rayjob.yaml" ;;
  help | -h | --help) usage ;;
  *) usage >&2; exit 2 ;;
esac
