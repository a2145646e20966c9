#!/bin/busybox sh
# A guest's first process. The kernel's command line sets $address.
set -e
/bin/busybox mkdir -p /proc /sys /dev /run /tmp
/bin/busybox --install -s /bin
export PATH=/sbin:/bin HOME=/tmp HAUL_GUEST="$address"
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o size=75% tmpfs /tmp
chmod 755 /
echo nobody:x:65534:65534::/tmp:/bin/sh >/etc/passwd
for module in /modules/*; do
	insmod "$module"
done
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 mtu 9000 up
until [ -e /dev/vport*p1 ]; do
	sleep 0.1
done
exec agent /dev/vport*p1
