# shellcheck shell=bash
# What run, test and lint share. Nothing here reads standard input or writes to standard output.

root=$(cd -P "${BASH_SOURCE[0]%/*}/../.." && pwd)
build=${IMPASTO_BUILD_DIR:-$root/build}
[[ $build == /* ]] || build=$PWD/$build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/impasto

say() { printf 'impasto: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return
  printf '%s\n' "$output" >&2
  return 1
}

# locked FOLDER COMMAND...: runs the command in a subshell, while no other script works on the folder.
locked() (
  mkdir -p "$1" && exec 9>"$1/.lock" || exit
  if has flock; then flock 9; fi
  "${@:2}" 9>&-
)

# shellcheck source=scripts/setup/packages.sh
source "$root/scripts/setup/packages.sh"
# shellcheck source=scripts/setup/python.sh
source "$root/scripts/setup/python.sh"
# shellcheck source=scripts/setup/cuda.sh
source "$root/scripts/setup/cuda.sh"
# shellcheck source=scripts/setup/build.sh
source "$root/scripts/setup/build.sh"

use_private_packages
