"""Two emulated machines that are joined by Soft-RoCE, and that reach nothing but each other.

Each runs Debian's kernel, with this machine's files as its root, read-only. So it needs no
privilege and loads no module here, and any program that is built here runs there.
"""

import itertools
import lzma
import re
import shlex
import shutil
import socket
import subprocess
import tarfile
import time
from contextlib import ExitStack

RAILS = 2
LIMIT_SECONDS = 300
KERNELS = ["linux-image-6.12-amd64", "linux-image-amd64"]
MODULES = ["virtio_pci", "virtio_net", "9pnet_virtio", "9p", "crc32_generic", "rdma_rxe"]
MODULE_FILES = re.compile(
    r"/(virtio\w*|(net_)?failover|9p\w*|netfs|fscache|crc32_generic|(ip6_)?udp_tunnel"
    r"|ib_core|ib_uverbs|rdma_rxe)\.ko(\.xz)?$"
)
INIT = f"""#!/busybox sh
/busybox depmod
/busybox modprobe -a {" ".join(MODULES)}
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /host
/busybox mount -t 9p -o trans=virtio scratch "/host$scratch"
for each in proc:proc sysfs:sys devtmpfs:dev; do
    /busybox mount -t "${{each%:*}}" none "/host/${{each#*:}}"
done
exec /busybox chroot /host /bin/sh
"""


def fetch_kernel(folder):
    """Leaves `vmlinuz` and `initramfs` there."""
    tree = folder / "tree"
    shutil.rmtree(folder, ignore_errors=True)
    (tree / "host").mkdir(parents=True)
    needs = subprocess.run(["apt-cache", "depends", *KERNELS], capture_output=True, text=True)
    package = re.search(r"Depends: (linux-image\S+)", needs.stdout)[1]
    subprocess.run(["apt-get", "-qq", "download", package], cwd=folder, check=True)
    [deb] = folder.glob("*.deb")
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE) as unpacker,
        tarfile.open(fileobj=unpacker.stdout, mode="r|") as archive,
    ):
        for member in archive:
            if "/boot/vmlinuz" in member.name:
                (folder / "vmlinuz").write_bytes(archive.extractfile(member).read())
            elif found := MODULE_FILES.search(member.name):
                content = archive.extractfile(member).read()
                modules = tree / "lib/modules" / package.removeprefix("linux-image-")
                modules.mkdir(parents=True, exist_ok=True)
                (modules / f"{found[1]}.ko").write_bytes(
                    lzma.decompress(content) if member.name.endswith(".xz") else content
                )
    deb.unlink()
    shutil.copy(shutil.which("busybox"), tree)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    pack = "find . | ./busybox cpio -o -H newc >../packing 2>/dev/null; mv ../packing ../initramfs"
    subprocess.run(["sh", "-ec", pack], cwd=tree, check=True)


class Command:
    """One that has been started in a guest."""

    def __init__(self, stem):
        self.stem = stem

    def read(self, suffix):
        path = self.stem.with_suffix(suffix)
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def status(self):
        return int(text) if (text := self.read(".status")).endswith("\n") else None

    def wait(self, status=0):
        """Gives its output, and its errors."""
        deadline = time.monotonic() + LIMIT_SECONDS
        while self.status is None and time.monotonic() < deadline:
            time.sleep(0.05)
        assert self.status == status, f"status {self.status}: {self.read('.err')[-4000:]}"
        return self.read(".out"), self.read(".err")


class Guest:
    """Has rxeN on ethN, at 10.77.N.(number + 1), for each rail."""

    def __init__(self, number, kernel, scratch, cables):
        self.number, self.scratch, self.counter = number, scratch, itertools.count()
        options = ["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-m", "2G"]
        options += ["-accel", "tcg", "-cpu", "max", "-kernel", kernel / "vmlinuz"]
        options += ["-initrd", kernel / "initramfs"]
        options += ["-append", f"console=ttyS0 quiet panic=-1 mitigations=off scratch={scratch}"]
        for tag, where in [("root", "/,readonly=on"), ("scratch", scratch)]:
            share = f"local,mount_tag={tag},security_model=none,multidevs=remap,path={where}"
            options += ["-virtfs", share]
        for rail, cable in enumerate(cables):
            options += ["-netdev", f"socket,id=rail{rail},fd={cable.fileno()}", "-device"]
            options += [
                f"virtio-net-pci,netdev=rail{rail},romfile=,mac=02:77:00:00:0{rail}:0{number}"
            ]
        self.console = scratch / f"console-{number}.log"
        with self.console.open("wb") as console:
            self.qemu = subprocess.Popen(
                ["qemu-system-x86_64", *options],
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=console,
                pass_fds=[cable.fileno() for cable in cables],
            )

    def set_up(self):
        deadline = time.monotonic() + LIMIT_SECONDS
        while not self.console.read_bytes().endswith(b"# "):
            assert self.qemu.poll() is None and time.monotonic() < deadline, (
                self.console.read_text()
            )
            time.sleep(0.05)
        script = f"hostname guest{self.number}; mkdir /dev/shm; chmod 1777 /dev/shm;"
        for rail in range(RAILS):
            # RoCE's packets have up to 4,096 bytes of data.
            script += f"ip address add 10.77.{rail}.{self.number + 1}/24 dev eth{rail};"
            script += f"ip link set eth{rail} up mtu 4500;"
            script += f"rdma link add rxe{rail} type rxe netdev eth{rail};"
        return self.start(script + "ip link set lo up")

    def start(self, script, environment=None):
        stem = self.scratch / f"command-{self.number}-{next(self.counter)}"
        values = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"} | (environment or {})
        exports = " ".join(shlex.quote(f"{name}={value}") for name, value in values.items())
        stem.with_suffix(".sh").write_text(
            f"(set -e; export {exports}; ulimit -l unlimited; cd {self.scratch}; {script})"
            f" >{stem}.out 2>{stem}.err </dev/null; echo $? >{stem}.status"
        )
        self.qemu.stdin.write(f". {stem}.sh &\n".encode())
        self.qemu.stdin.flush()
        return Command(stem)

    def close(self):
        self.qemu.kill()
        self.qemu.communicate()


class Guests(ExitStack):
    def __init__(self, kernel, scratch):
        super().__init__()
        if not (kernel / "initramfs").exists():
            fetch_kernel(kernel)
        self.scratch, self.machines, self.silent_rails = scratch, [], set()
        cables = [socket.socketpair() for _ in range(RAILS)]
        for number, ends in enumerate(zip(*cables, strict=True)):
            self.machines.append(Guest(number, kernel, scratch, ends))
            self.callback(self.machines[-1].close)
            for end in ends:
                end.close()

    def set_up(self):
        for command in [guest.set_up() for guest in self.machines]:
            command.wait()

    def on_both(self, script):
        """$FAR is the last part of the other guest's addresses."""
        commands = [guest.start(script, {"FAR": 2 - guest.number}) for guest in self.machines]
        return [command.wait()[0] for command in commands]

    # Taking the link down would fail UCX's datagram queue, which a real NIC keeps.
    def silence(self, rail):
        self.silent_rails.add(rail)
        nobody = "lladdr 02:77:ff:ff:ff:ff nud permanent"
        self.on_both(f"ip neighbour replace 10.77.{rail}.$FAR dev eth{rail} {nobody}")

    def heal(self, rail):
        self.silent_rails.remove(rail)
        self.on_both(f"ip neighbour flush dev eth{rail} nud permanent")
