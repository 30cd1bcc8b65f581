# shellcheck shell=bash
# Debian packages: installed by apt where that is allowed, and otherwise unpacked into the user's cache.

BUILD_PACKAGES=(g++ cmake ninja-build ccache pkgconf ca-certificates libhwy-dev libfmt-dev nlohmann-json3-dev
  libcli11-dev libutf8proc-dev libpcre2-dev libcurl4-openssl-dev libssl-dev libboost-dev libxxhash-dev libjpeg-dev
  libpng-dev libwebp-dev libavformat-dev libavcodec-dev libswscale-dev libswresample-dev)
PYTHON_PACKAGES=(python3 python3-dev python3-pip-whl)
TEST_PACKAGES=(libgtest-dev libgmock-dev libbenchmark-dev openssl)

# Machines that share a home folder may run different releases.
private=$cache/packages-$(
  # shellcheck source=/dev/null
  if [[ -r /etc/os-release ]]; then source /etc/os-release; fi
  echo "${ID:-}${VERSION_ID:-}-$HOSTTYPE"
)
sysroot=

has_apt() { [[ -e /etc/debian_version ]] && has apt-get; }

list_requirements() {
  say "this needs a C++20 compiler, CMake 3.24, Ninja, pkg-config, Highway 1.0.3, fmt, nlohmann/json, CLI11,"
  say "utf8proc, PCRE2, libcurl, OpenSSL, Boost, xxHash, libjpeg, libpng, libwebp and FFmpeg's libraries; the tests add"
  say "GoogleTest, Google Benchmark and Python 3.11. On macOS:"
  say "  brew install cmake ninja ccache pkgconf highway fmt nlohmann-json cli11 utf8proc pcre2 openssl \\"
  say "    boost xxhash jpeg-turbo libpng webp ffmpeg googletest google-benchmark python"
}

# Makes the build's packages available, and those named.
require_packages() {
  set -- "${BUILD_PACKAGES[@]}" "$@"
  if ! has_apt; then
    if has cmake && has ninja; then return; fi
    list_requirements
    exit 1
  fi
  if [[ -z $sysroot ]] && { system_has "$@" || locked "$cache/apt" install_on_system "$@"; }; then return; fi
  locked "$private" install_privately "$@" ||
    die "apt could not get the packages; check the connection, and see docs/building.md for the releases that have them"
  use_private_packages
}

require_test_packages() { require_packages "${PYTHON_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "$@"; }

# Ubuntu has Chromium only as a snap, so there, and on other systems, Playwright fetches its own.
packages_chromium() { has_apt && grep -qsx ID=debian /etc/os-release; }

system_has() {
  local states
  states=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>/dev/null) &&
    ! grep -qvx installed <<<"$states"
}

install_on_system() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || return
    apt=(sudo -n "${apt[@]}")
  fi
  say "installing with apt: $*"
  # One broken source fails the update, though the others may have all that is needed.
  quietly "${apt[@]}" update || true
  quietly "${apt[@]}" install --yes --no-install-recommends --no-remove --no-upgrade "$@"
}

# The private tree holds the whole toolchain down to the C library, so it works the same whatever the system has.
install_privately() {
  local wanted package
  wanted=$({ cat "$private/installed" 2>/dev/null || true; printf '%s\n' "$@"; } | LC_ALL=C sort -u)
  [[ -e $private/installed && $wanted == "$(<"$private/installed")" ]] && return
  say "unpacking a compiler and libraries into $private (once; no root needed)"
  # shellcheck disable=SC2086  # one word per package
  download_packages $wanted || return

  mkdir -p "$private"/root/usr/{bin,lib,lib64} "$private"/{bin,lib} || return
  for package in bin lib lib64; do ln -sfn "usr/$package" "$private/root/$package"; done
  for package in "$private"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --no-same-owner -C "$private/root" || return
  done
  rm "$private"/apt/archives/*.deb
  relocate_tree "$private/root" && echo "$wanted" >"$private/installed"
}

download_packages() {
  local folder=$private/apt
  mkdir -p "$folder"/{lists,archives}/partial || return
  cat >"$folder/apt.conf" <<EOF
Dir::State::Lists "$folder/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$folder";
Debug::NoLocking "true";
#clear APT::Update;
EOF
  quietly apt-get -c "$folder/apt.conf" update || true
  quietly apt-get -c "$folder/apt.conf" install --download-only --yes --no-install-recommends "$@"
}

# Does for an unpacked tree what being installed at / would have done.
relocate_tree() {
  local tree=$1 link library known
  while IFS= read -r -d '' link; do
    [[ $(readlink "$link") == "$tree"/* ]] || ln -sfn "$tree$(readlink "$link")" "$link"
  done < <(find "$tree" -type l -lname '/*' -print0)

  # At run time the system's own libraries stay in charge: its loader works only with its own C library.
  known=$(/sbin/ldconfig -p)
  for library in "$tree"/usr/lib/*-linux-*/*.so*; do
    [[ $known == *"/${library##*/}"* ]] || ln -sfn "$library" "$private/lib/"
  done

  cat "$tree"/usr/share/ca-certificates/mozilla/*.crt >"$private/certificates.pem" &&
    printf '#!/bin/bash\nexec %q --sysroot=%q "$@"\n' "$tree/usr/bin/g++" "$tree" >"$private/bin/g++" &&
    chmod +x "$private/bin/g++"
}

use_private_packages() {
  [[ -z $sysroot && -e $private/installed ]] || return 0
  sysroot=$private/root
  local multiarch=("$sysroot"/usr/lib/*-linux-*/pkgconfig)
  export PATH=$private/bin:$PATH:$sysroot/usr/bin
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$private/lib
  export CXX=$private/bin/g++ CUDAHOSTCXX=$private/bin/g++
  export PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=${multiarch[0]}:$sysroot/usr/share/pkgconfig
  if [[ ! -e /etc/ssl/certs/ca-certificates.crt ]]; then
    export SSL_CERT_FILE=${SSL_CERT_FILE:-$private/certificates.pem}
  fi
}
