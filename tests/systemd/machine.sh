#!/bin/sh
# Becomes systemd, as the first process of new namespaces, on a copy of this machine's root that is thrown away.
# Arguments: a name, and an empty folder. Nothing outside can be changed from there: the kernel's settings are
# read-only, no real device is to be seen, and no unit that would touch one is wanted.
set -eu
name=$1
mount -t tmpfs none "$2"
cd "$2"
mkdir upper work root
mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
cd root

mount -t proc none proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
for folder in dev run tmp; do mount -t tmpfs -o mode=755 none $folder; done
chmod 1777 tmp
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
ln -s pts/ptmx dev/ptmx
for node in null zero full random urandom tty; do cp -a /dev/$node dev/; done

rm -rf etc/systemd/system/* lib/systemd/system/*.wants lib/systemd/system-generators usr/lib/sysctl.d etc/machine-id \
    etc/allot var/lib/allot etc/hosts etc/hostname etc/resolv.conf etc/fstab
mkdir etc/systemd/system/sysinit.target.wants
for unit in systemd-journald.service systemd-tmpfiles-setup.service; do
    ln -s /lib/systemd/system/$unit etc/systemd/system/sysinit.target.wants/
done
# The first boot would enable it, and it would wait for two minutes for a network that it does not manage.
ln -s /dev/null etc/systemd/system/systemd-networkd-wait-online.service
echo "$name" >etc/hostname
printf '127.0.0.1 localhost\n10.77.0.1 node1\n10.77.0.2 node2\n10.77.0.3 node3\n' >etc/hosts

mkdir .old
pivot_root . .old
umount -l /.old
exec env -i container=other setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog \
    /lib/systemd/systemd --unit=multi-user.target
