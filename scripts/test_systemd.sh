#!/bin/sh
# Runs tests/systemd/SCRIPT in a new Debian machine that has the .deb, under its real systemd:
# test_systemd.sh SUITE SCRIPT. The machine is emulated and has no network. It needs root.
set -eu
cd "$(dirname "$0")/.."

suite=$1 script=$2
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' INT TERM
chmod 755 "$work"
root=$work/root

(cd build && cpack -B "$work" >/dev/null)
mv "$work"/cordon_*.deb "$work/cordon.deb"
packages=apparmor,bubblewrap,busybox-static,curl,e2fsprogs,linux-image-cloud-amd64
packages=$packages,openssl,qemu-system-x86,systemd-sysv,udev
# One script installs the release, and so needs the libraries that this has since dropped.
if grep -q released.deb "tests/systemd/$script"; then
    scripts/build_released.sh >/dev/null
    cp build/released/build/cordon_*.deb "$work/released.deb"
    packages=$packages,$(dpkg-deb --field "$work/released.deb" Depends | sed 's/([^)]*)//g; s/ //g')
fi
mirror=$(scripts/debian_mirror.sh)
# Debian 12 has a bubblewrap that is new enough only among its security updates.
mmdebstrap --mode=root --variant=apt --include="$packages" --include="$work/cordon.deb" \
    --hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount "$suite" "$root" \
    "deb $mirror $suite main" "deb ${mirror%/}-security $suite-security main"
cp "$work"/*.deb tests/systemd/*.sh docs/guides/deploying.md "$root/srv"

# The sandboxes' image is made out here, where a guest is not emulated twice over.
mkdir -p "$work/image/bin"
cp "$root/bin/busybox" "$work/image/bin/sh"
tar --create --directory "$work/image" . |
    CORDON_ACCEL=tcg CORDON_HOME=$work/home CORDON_CACHE=$root/var/cache/cordon \
        build/cordon image import small -
mv "$root/var/cache/cordon/v1/names/small" "$root/var/cache/cordon/v1/names/base"
rm "$root"/var/cache/cordon/v1/templates/*

mke2fs -q -t ext4 -d "$root" "$work/disk" 4G
# With two emulated CPUs, its kernel has hung while udev started.
boot() {
    scripts/deadline.py 3600 qemu-system-x86_64 -accel tcg -cpu qemu64 -m 2G -nodefaults \
        -display none -no-reboot -serial "file:/dev/stdout" \
        -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
        -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
        -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 norandmaps mitigations=off \
            systemd.show_status=false systemd.run=/srv/$script" | tee "$work/console"
}

boot
if grep -q '^the machine must boot again' "$work/console"; then
    boot
fi
grep -q '^all checks passed' "$work/console"
