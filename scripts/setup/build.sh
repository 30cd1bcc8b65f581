# shellcheck shell=bash
# Configures and builds. A stamp in the build folder lets an unchanged set-up skip straight to Ninja.

# What a configuration depends on besides its options. It runs on every launch, so it must be quick.
describe_setup() {
  echo "$root ${CXX:-} $(command -v nvidia-smi) $(installed_nvcc) $(cat "$root"/scripts/setup/*.sh | cksum)"
}

# Whether the build folder was configured for this set-up, with at least these options.
is_configured() {
  [[ -e $build/build.ninja && -e $build/setup-stamp && $(<"$build/setup-stamp") == "$(describe_setup)"*"$1"* ]]
}

# configure with-driver|always OPTIONS: the first argument is choose_cuda's.
configure() {
  local cmake_options=(--fresh -G Ninja -S "$root" -B "$build") library_folders=''
  rm -f "$build/setup-stamp"
  choose_cuda "$1"
  if [[ $sysroot ]]; then
    # Unlike RUNPATH, RPATH also serves the libraries' own dependencies, so the program runs without these scripts.
    cmake_options+=(-DCMAKE_SYSROOT="$sysroot" -DCMAKE_EXE_LINKER_FLAGS="-Wl,--disable-new-dtags")
    library_folders+=$private/lib
  fi
  # shellcheck disable=SC2086  # one word per option
  if ! quietly cmake "${cmake_options[@]}" -DCMAKE_BUILD_RPATH="$library_folders" $2; then
    has_apt || list_requirements
    die "CMake could not configure the build; its report is above"
  fi
  echo "$(describe_setup) $2" >"$build/setup-stamp"
}

# Builds the targets named, or all. Says nothing when there is nothing to do.
compile() {
  NINJA_STATUS='[%f/%t] ' ninja -C "$build" "$@" </dev/null 2>&1 | show_progress >&2 || die "the build failed"
}

show_progress() {
  local line started=''
  while IFS= read -r line; do
    case $line in
      'ninja: Entering'* | 'ninja: no work'* | *'Re-checking globbed'* | '-- '*) ;;
      \[*/*\]\ *)
        [[ $started ]] || say "building in $build"
        started=yes
        if [[ -t 2 ]]; then printf '%s\033[K\r' "${line%% *}"; fi
        ;;
      *) echo "$line" ;;
    esac
  done
  if [[ $started && -t 2 ]]; then printf '\033[K'; fi
}

# The configuration that test and lint share. run uses it too, once it exists.
configure_for_tests() {
  local options="-DIMPASTO_TESTS=ON -DIMPASTO_PYTHON=ON ${IMPASTO_CMAKE_ARGS:-}"
  grep '^nanobind==' "$root/tests/python/requirements.txt" | python_environment bindings || return
  is_configured "$options" || VIRTUAL_ENV=$cache/bindings configure always "$options"
}
