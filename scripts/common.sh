# Shared by the set-up scripts.

cd "$(dirname "$0")/.." || exit
PATH="$PATH:/usr/sbin"

has() { command -v "$1" >/dev/null 2>&1; }

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else has sudo && sudo "$@"; fi
}

install_packages() {
    [ $# -gt 0 ] || return 0
    has apt-get || fail "Install your system's equivalents of these Debian packages: $*"
    echo "Installing $*"
    # One unreachable source should not stop packages that come from the others.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
        -o DPkg::Lock::Timeout=120 --no-install-recommends "$@" >/dev/null ||
        fail "Could not install them. As root, run: apt-get install $*"
}
