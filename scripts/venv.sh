# Sourced by the other scripts. `use_venv EXTRAS` puts a venv with this checkout on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
version=$(<"$root/.python-version")

has_required_version() {
  [ "$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$version" ]
}

# The user's own uv, or one that pip puts beside the venv.
run_uv() {
  if command -v uv >/dev/null; then
    uv "$@"
  else
    [ -x "$root/.venv-uv/bin/uv" ] || python3 -m pip install --quiet --target "$root/.venv-uv" uv
    "$root/.venv-uv/bin/uv" "$@"
  fi
}

find_python() {
  local python
  for python in ${PYTHON:+"$PYTHON"} "python$version" python3 python; do
    has_required_version "$python" && echo "$python" && return
  done
  echo "Looking for Python $version through uv." >&2
  {
    run_uv python find --system "$version" ||
      { run_uv python install --no-bin "$version" >&2 && run_uv python find --system "$version"; }
  } 2>/dev/null && return
  echo "distbench needs Python $version, the newest that Ray runs on: install it, and run this again." >&2
  return 1
}

use_venv() {
  local venv=$root/.venv python
  local installed=$venv/installed-${1:-plain}.toml
  if ! { [ -x "$venv/bin/pip" ] && has_required_version "$venv/bin/python"; }; then
    # In the checkout, where pyenv reads .python-version.
    python=$(cd "$root" && find_python) || exit
    (cd "$root" && "$python" -m venv --clear "$venv")
  fi
  if ! cmp -s "$root/pyproject.toml" "$installed"; then
    echo "Installing into $venv; the first time takes a few minutes." >&2
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".${1:+[$1]}")
    cp "$root/pyproject.toml" "$installed"
  fi
  export PATH=$venv/bin:$PATH
}
