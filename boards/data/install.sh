#!/bin/sh
# Installs or updates canwarden from this folder, with no network: sudo sh install.sh [--uninstall]
for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11 python3.10; do
    if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
        exec "$python" -I "$(dirname "$0")/installer.py" "$@"
    fi
done
echo "Error: canwarden needs Python 3.10 or newer; use Raspberry Pi OS Bookworm, JetPack 6 or a later system" >&2
exit 1
