#!/bin/sh
# Runs the sandbox suite on QEMU with KVM, and then on a real Firecracker.
set -eu
cd "$(dirname "$0")/.."

refuse() {
    echo "test-hardware: $1" >&2
    exit 1
}

# The flag comes first: without it, /dev/kvm may be a paravirtual one that runs no stock kernel.
grep -Eq '^flags.* (vmx|svm)( |$)' /proc/cpuinfo || refuse "the CPU has neither vmx nor svm"
[ -r /dev/kvm ] && [ -w /dev/kvm ] || refuse "this user cannot open /dev/kvm"
firecracker=$(command -v "${CORDON_FIRECRACKER:-firecracker}") ||
    refuse "put firecracker in PATH, or name it in CORDON_FIRECRACKER"

make --no-print-directory checked
status=0
for vmm in qemu firecracker; do
    CORDON_TEST_ACCEL=kvm CORDON_TEST_VMM=$vmm CORDON_FIRECRACKER=$(realpath "$firecracker") \
        .deps/venv/bin/pytest tests/sandbox || status=1
done
exit $status
