#!/bin/sh
# Brings a CAN link up: link.sh NAME SETTING...  If the driver refuses a setting, the link stays down.
set -e
name=$1
shift
tries=0
until [ -e "/sys/class/net/$name" ]; do
    if [ $((tries += 1)) -gt 50 ]; then
        echo "$name has not appeared; it is set up when it does"
        exit 0
    fi
    sleep 0.2
done
# A virtual link has no controller, and so no settings.
if [ -z "$(ip link show dev "$name" type vcan)" ]; then
    ip link set dev "$name" down
    # Modes outlive a link going down. Not every driver has FD, or restarts from bus-off.
    ip link set dev "$name" type can fd off 2>/dev/null || true
    ip link set dev "$name" type can restart-ms 100 2>/dev/null || true
    ip link set dev "$name" type can "$@"
fi
ip link set dev "$name" txqueuelen 1000 up
