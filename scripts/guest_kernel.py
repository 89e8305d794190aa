"""Takes a guest's kernel out of Debian's package: guest_kernel.py UNPACKED-PACKAGE OUTPUT

OUTPUT gets the uncompressed kernel, which boots half a second sooner, its licence, and the modules
that the agent loads.
"""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

# By folder. Each comes after those that it needs.
MODULES = {
    "modules": "virtio_ring virtio virtio_mmio virtio_blk virtio_console overlay",
    "modules/network": "dummy libcrc32c nfnetlink nf_defrag_ipv4 nf_defrag_ipv6 nf_conntrack "
    "nf_nat nf_tables nft_chain_nat nft_redir",
    # By the number of a virtio device that only Firecracker's machines have.
    "modules/0x0004": "virtio-rng",
    "modules/0x0013": "vsock vmw_vsock_virtio_transport_common vmw_vsock_virtio_transport",
    "for-tests": "vsock vmw_vsock_virtio_transport_common vsock_loopback",
}


def uncompressed(image: bytes) -> bytes:
    """The offsets are those of the kernel's x86 boot protocol."""
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length - 4]  # Without the size that follows it.
    return subprocess.run(["lz4", "-dc"], input=payload, stdout=subprocess.PIPE, check=True).stdout


def main(package: Path, output: Path) -> None:
    (image,) = package.glob("boot/vmlinuz-*")
    (licence,) = package.glob("usr/share/doc/*/copyright")
    kernel = uncompressed(image.read_bytes())
    shutil.rmtree(output, ignore_errors=True)
    for folder, names in MODULES.items():
        (output / folder).mkdir(parents=True)
        for number, name in enumerate(names.split()):
            (module,) = package.glob(f"lib/modules/**/{name}.ko")
            shutil.copy(module, output / folder / f"{number}.ko")
    origin = f"The guest's kernel is Debian's {licence.parent.name}, unchanged.\n\n"
    (output / "copyright").write_bytes(origin.encode() + licence.read_bytes())
    (output / "vmlinux").write_bytes(kernel)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
