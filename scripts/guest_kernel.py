"""Takes a guest's kernel out of Debian's package: guest_kernel.py UNPACKED-PACKAGE OUTPUT

OUTPUT gets the uncompressed kernel, which boots half a second sooner, its licence, and the modules
that the agent loads, at its start or on demand.
"""

import gzip
import re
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
    # For a machine that has its image in a window of its memory.
    "modules/window": "libnvdimm nd_btt nd_pmem nd_e820 dm-mod",
    # By the number of a virtio device that only some machines have.
    "modules/0x0004": "virtio-rng",
    "modules/0x0005": "virtio_balloon",
    "modules/0x0013": "vsock vmw_vsock_virtio_transport_common vmw_vsock_virtio_transport",
    "for-tests": "vsock vmw_vsock_virtio_transport_common vsock_loopback",
}
ALWAYS_LOADED = f"{MODULES['modules']} {MODULES['modules/network']}".split()
# The kernel asks the agent for these. Those that they depend on are added.
ON_DEMAND = (
    "fuse loop tun veth bridge br_netfilter nf_conntrack_netlink "
    # For nft and iptables-nft.
    "nft_fib_inet nft_nat nft_masq nft_ct nft_compat nft_reject_inet "
    "xt_addrtype xt_comment xt_conntrack xt_mark xt_MASQUERADE xt_multiport xt_nat xt_REDIRECT "
    "xt_tcpudp ipt_REJECT ip6t_REJECT "
    # For iptables-legacy.
    "iptable_filter iptable_nat iptable_raw"
)


def uncompressed(image: bytes) -> bytes:
    """The offsets are those of the kernel's x86 boot protocol."""
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length - 4]  # Without the size that follows it.
    return subprocess.run(["lz4", "-dc"], input=payload, stdout=subprocess.PIPE, check=True).stdout


def find_module(package: Path, name: str) -> Path:
    (module,) = package.glob(f"lib/modules/**/{name}.ko")
    return module


def module_facts(module: Path, key: str) -> list[str]:
    """From its .modinfo section, in which each is KEY=VALUE between NULs."""
    pattern = rb"(?<=\0)%s=([!-~]+)\0" % key.encode()
    return [value.decode() for value in re.findall(pattern, module.read_bytes())]


def load_order(package: Path, name: str) -> list[str]:
    """It and all that it needs, but for those that the agent loads at its start."""
    if name in ALWAYS_LOADED:
        return []
    needed = ",".join(module_facts(find_module(package, name), "depends")).split(",")
    earlier = [each for direct in needed if direct for each in load_order(package, direct)]
    return list(dict.fromkeys([*earlier, name]))


def write_on_demand(package: Path, folder: Path) -> None:
    """src/guest/modules.c describes the index."""
    folder.mkdir()
    names = {each for name in ON_DEMAND.split() for each in load_order(package, name)}
    # modprobe is also asked for what is loaded already.
    lines = list(ALWAYS_LOADED)
    for name in sorted(names):
        module = find_module(package, name)
        (folder / f"{name}.ko.gz").write_bytes(gzip.compress(module.read_bytes(), mtime=0))
        order = " ".join(load_order(package, name))
        lines += [f"{alias} {order}" for alias in [name, *module_facts(module, "alias")]]
    (folder / "index").write_text("".join(f"{line}\n" for line in lines))


def main(package: Path, output: Path) -> None:
    (image,) = package.glob("boot/vmlinuz-*")
    (licence,) = package.glob("usr/share/doc/*/copyright")
    kernel = uncompressed(image.read_bytes())
    shutil.rmtree(output, ignore_errors=True)
    for folder, names in MODULES.items():
        (output / folder).mkdir(parents=True)
        for number, name in enumerate(names.split()):
            shutil.copy(find_module(package, name), output / folder / f"{number}.ko")
    write_on_demand(package, output / "modules/on-demand")
    origin = f"The guest's kernel is Debian's {licence.parent.name}, unchanged.\n\n"
    (output / "copyright").write_bytes(origin.encode() + licence.read_bytes())
    (output / "vmlinux").write_bytes(kernel)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
