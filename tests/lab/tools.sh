# shellcheck shell=bash
# Sourced from the repository's root: installs Python and the checkers from conda-forge, once, and puts them on PATH.

if ! command -v micromamba >/dev/null; then
  echo "micromamba is not on PATH. It installs everything else that the tests need." >&2
  exit 1
fi

# The same default as cache_dir() in hivelab/downloads.py, which cannot run before Python is installed.
if ((EUID == 0)); then
  export LAB_CACHE=${LAB_CACHE:-/var/cache/hivereplay-tests}
else
  export LAB_CACHE=${LAB_CACHE:-$HOME/.cache/hivereplay-tests}
fi

packages=(python=3.12 pytest=9 ruff=0.16 mypy=1.20 shellcheck=0.11)
tools=$LAB_CACHE/tools-$(cksum <<<"${packages[*]}" | cut -d ' ' -f 1)
if [[ ! -e $tools.done ]]; then
  echo "preparing ${packages[*]}" >&2
  rm -rf "$tools"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$tools" "${packages[@]}"
  touch "$tools.done"
fi
export PATH=$tools/bin:$PATH
