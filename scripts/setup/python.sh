# shellcheck shell=bash
# Virtual environments in the user's cache.

# python_environment NAME: makes $cache/NAME hold the requirements that standard input lists.
python_environment() { locked "$cache/$1" fill_environment "$1" "$(grep -v '^#')"; }

fill_environment() {
  local folder=$cache/$1 requirements=$2
  [[ -x $folder/bin/python && -e $folder/installed && $(<"$folder/installed") == "$requirements" ]] && return
  say "installing the $1 from PyPI into $folder (once)"
  if [[ ${SSL_CERT_FILE:-} ]]; then export PIP_CERT=${PIP_CERT:-$SSL_CERT_FILE}; fi
  rm -rf "${folder:?}/bin" "$folder/installed"
  create_environment "$folder" &&
    echo "$requirements" >"$folder/wanted" &&
    quietly "$folder/bin/python" -m pip install --no-compile --no-cache-dir --requirement "$folder/wanted" &&
    mv "$folder/wanted" "$folder/installed"
}

create_environment() {
  local python wheels=("$sysroot"/usr/share/python-wheels/pip-*.whl)
  rm -rf "${1:?}/lib"
  for python in python3 "$sysroot/usr/bin/python3" ''; do
    "$python" -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  [[ $python ]] || die "Python 3.11 or later is needed; install it as python3"
  if "$python" -c 'import ensurepip' 2>/dev/null; then
    quietly "$python" -m venv "$1"
  else # Debian splits ensurepip off, and only root can add it.
    quietly "$python" -m venv --without-pip "$1" &&
      quietly "$1/bin/python" "${wheels[0]}/pip" install --no-index "${wheels[0]}"
  fi
}
