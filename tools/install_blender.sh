#!/usr/bin/env bash
# Install a Blender executable for the tests, on a Debian whose own is older than 4.2. Needs root. Takes 1.8 GB.
#
# It unpacks Debian trixie's Blender into the user's cache directory, where every checkout finds it, and writes a launcher
# there that runs it with trixie's /usr in a private mount namespace. All other paths are the host's own.
set -euo pipefail

cache_directory="${XDG_CACHE_HOME:-$HOME/.cache}/canon-tests"
root="$cache_directory/trixie"
packages=(
    blender python3-numpy python3-requests libgl1-mesa-dri libglx-mesa0 libegl1 libgl1
    # What the engine's Python may link against, since Blender starts it inside the namespace.
    ca-certificates libbz2-1.0 libffi8 liblzma5 libreadline8t64 libsqlite3-0 libsm6 libice6
)

if [ ! -e "$root/ready" ]; then
    command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -y -qq debootstrap; }
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    debootstrap --variant=minbase trixie "$root" $mirror
    apt-config dump --format '%f "%v";%n' Acquire::http Acquire::https >"$root/etc/apt/apt.conf.d/host"
    chroot "$root" apt-get update -qq
    DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -y -qq --no-install-recommends "${packages[@]}"
    chroot "$root" apt-get clean
    touch "$root/ready"
fi

cat >"$cache_directory/blender" <<'LAUNCHER'
#!/bin/sh
[ "$(id -u)" = 0 ] || as_root=--map-root-user
exec unshare --mount $as_root sh -ec '
    for path in etc/alternatives etc/ld.so.cache usr; do mount --bind "$0/$path" "/$path"; done
    exec /usr/bin/blender "$@"' "$(dirname "$0")/trixie" "$@"
LAUNCHER
chmod +x "$cache_directory/blender"
"$cache_directory/blender" --version | sed -n 1p
