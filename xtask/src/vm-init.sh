#!/bin/busybox sh
# The first process of a test machine: sets it up, runs /script, and powers off.
/bin/busybox mkdir -p /proc /sys /dev /run /tmp /var /busybox
/bin/busybox --install -s /busybox
export PATH=/usr/bin:/sbin:/busybox
ln -s /run /var/run
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
modprobe -a tun virtio_pci virtio_net
if sh -e /script; then echo "$PASSED"; fi
poweroff -f
