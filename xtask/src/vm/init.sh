#!/bin/busybox sh
# The first process of a test machine: sets it up, runs /script, and powers off.
/bin/busybox mkdir -p /proc /sys /dev /run /tmp /var /busybox
/bin/busybox --install -s /busybox
/bin/busybox ln -s busybox /bin/sh
export PATH=/usr/bin:/sbin:/busybox
ln -s /run /var/run
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
modprobe -a tun virtio_pci virtio_net
if [ ! -e /debian.tar ]; then
    sh -e /script
    poweroff -f
fi

# With a Debian to run in, systemd takes over, and starts the script. Its disk outlasts a reboot.
mkdir /debian
modprobe -a virtio_blk ext4 crc32c_generic
until mount -t ext4 /dev/vda /debian; do sleep 1; done
if [ -e /debian/script ]; then
    exec switch_root /debian /lib/systemd/systemd --unit=script.service
fi
tar -xf /debian.tar -C /debian
cp -r /lib/modules /debian/usr/lib/
for file in $(cat /files) /script; do
    mkdir -p "/debian${file%/*}"
    cp "$file" "/debian$file"
done
# Debian's installer writes this, and no package does.
echo '127.0.0.1 localhost' > /debian/etc/hosts
# With no udev, this would wait a minute and a half for its device.
ln -s /dev/null /debian/etc/systemd/system/serial-getty@ttyS0.service
# This would empty /tmp, where the checkout may be.
mkdir -p /debian/etc/tmpfiles.d
ln -s /dev/null /debian/etc/tmpfiles.d/tmp.conf
cat > /debian/etc/systemd/system/script.service <<UNIT
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=reboot
FailureAction=poweroff-immediate

[Service]
Type=oneshot
ExecStart=/bin/sh -e /script
StandardOutput=file:/dev/console
UNIT
exec switch_root /debian /lib/systemd/systemd --unit=script.service
