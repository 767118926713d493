"""Real Linux guests for tests, from the tools that tests/rig/install unpacks.

    with Guest(tmp_path) as guest:                   # User-Mode Linux: real SocketCAN, with vcan0 up
        guest.run("cansend vcan0 123#00")
    with Guest(tmp_path, systemd=True) as guest:     # the same, with systemd as PID 1
        guest.add_units(tmp_path / "demo.service")
        guest.run("systemctl start demo")
    with Guest(tmp_path, controller=True) as guest:  # QEMU: can0 and can1, two SJA1000 controllers on one bus
        guest.run("ip link set can0 up type can bitrate 500000 listen-only on")

A guest has no network. It sees the host's files read-only, except its folder, where commands start, and its own /run.
This interpreter's folder is on its PATH, so `python` and `canwarden` work. Python starts slowly under QEMU.
"""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
DEBIAN, CONTROLLER = TOOLS / "debian", TOOLS / "controller"
INIT = Path(__file__).resolve().parents[1] / "rig" / "init"
PATIENCE_S = 240  # only a failing test waits this long
CAN_MODULES = ["can", "can-raw", "can-bcm", "can-dev", "vcan"]
QEMU_MODULES = [
    *("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p", *CAN_MODULES, "sja1000", "kvaser_pci"),
]


def _missing(reason):
    """Skip the test, or fail it where CANWARDEN_REQUIRE_RIG=1."""
    (pytest.fail if os.environ.get("CANWARDEN_REQUIRE_RIG") == "1" else pytest.skip)(reason)


def require(folder=DEBIAN):
    if not (folder / ".packages").exists():
        _missing("the test rig is missing; run tests/rig/install (x86-64 Debian 12)")


def require_programs(*names):
    for name in names:
        if not shutil.which(name):
            _missing(f"{name} is not on PATH; .ci/run shows how to install it")


def environment(folder=DEBIAN):
    """Variables under which the host finds the rig's programs: mtools, sfdisk, qemu-aarch64-static, can-utils."""
    require(folder)
    programs = [Path(sys.executable).parent, *(DEBIAN / name for name in ("usr/bin", "usr/sbin", "sbin"))]
    return {
        "PATH": ":".join(map(str, [*programs, "/usr/sbin:/usr/bin:/sbin:/bin", DEBIAN / "bin"])),
        "LD_LIBRARY_PATH": f"{folder}/usr/lib/x86_64-linux-gnu:{folder}/lib/x86_64-linux-gnu",
    }


def tool(name):
    """The path of one of those programs."""
    return Path(shutil.which(name, path=environment()["PATH"]))


def wait_for(condition, what, timeout_s=PATIENCE_S):
    """Return the condition's first true value. Tests wait on what they need, never for a fixed time."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def _modules(folder, names):
    found = {path.stem: path for path in folder.rglob("*.ko")}
    return [found[name] for name in names]


class Guest:
    def __init__(self, folder, *, systemd=False, controller=False):
        self.folder = Path(folder).resolve()
        self._jobs, self._job, self._console = self.folder / ".rig", 0, b""
        host = environment(CONTROLLER if controller else DEBIAN)
        shutil.rmtree(self._jobs, ignore_errors=True)
        self._jobs.mkdir(parents=True)
        # User-Mode Linux keeps a socket here, and a socket's path must be short.
        self._scratch = tempfile.TemporaryDirectory(prefix="rig")
        variables = environment() | {
            "MACHINE": "qemu" if controller else "uml",
            "MODULES": " ".join(map(str, _modules(DEBIAN, CAN_MODULES))),
            "SYSTEMD": "yes" if systemd else "",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
        }
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        (self._jobs / "environment").write_text(exports)
        self._process = subprocess.Popen(
            self._qemu() if controller else self._uml(),
            env=host | {"QEMU_MODULE_DIR": f"{CONTROLLER}/usr/lib/x86_64-linux-gnu/qemu"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self._status(PATIENCE_S)
        except BaseException:
            self.close()
            raise

    def _uml(self):
        return [
            *(tool("linux.uml"), "mem=1G", "rootfstype=hostfs", "ro", "quiet", "con=null", "con0=fd:0,fd:1"),
            *(f"uml_dir={self._scratch.name}", f"init={INIT}", f"OUT={self.folder}"),
        ]

    def _qemu(self):
        ramdisk = Path(self._scratch.name) / "ramdisk"
        (ramdisk / "host").mkdir(parents=True)
        for path in (DEBIAN / "bin/busybox", *_modules(CONTROLLER, QEMU_MODULES)):
            shutil.copy(path, ramdisk)
        (ramdisk / "init").write_text(
            "#!/busybox sh\n"
            f"for module in {' '.join(QEMU_MODULES)}; do /busybox insmod /$module.ko; done\n"
            "/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=262144 host /host\n"
            f"exec /busybox chroot /host {INIT}\n"
        )
        (ramdisk / "init").chmod(0o755)
        subprocess.run("ls | ./busybox cpio -o -H newc >../cpio", shell=True, cwd=ramdisk, capture_output=True)
        return [
            *(CONTROLLER / "usr/bin/qemu-system-x86_64", "-cpu", "max", "-m", "768", "-nodefaults", "-no-reboot"),
            *("-L", CONTROLLER / "usr/share/qemu", "-L", CONTROLLER / "usr/share/seabios"),
            *("-nic", "none", "-display", "none", "-serial", "stdio"),
            *("-kernel", next(CONTROLLER.glob("boot/vmlinuz-*")), "-initrd", ramdisk.with_name("cpio")),
            *("-append", f"console=ttyS0 quiet panic=-1 OUT={self.folder}"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={self.folder},mount_tag=out,security_model=none"),
            *("-object", "can-bus,id=bus", *("-device", "kvaser_pci,canbus=bus") * 2),
        ]

    def _status(self, timeout_s):
        deadline_s = time.monotonic() + timeout_s
        while not (ended := re.search(rb"rig: %d ended (\d+)\s" % self._job, self._console)):
            ready, _, _ = select.select([self._process.stdout], [], [], max(0, deadline_s - time.monotonic()))
            text = self._process.stdout.read(65536) if ready else b""
            assert text, f"the guest {'stopped' if ready else 'hangs'}:\n{self._console.decode(errors='replace')}"
            self._console += text
        self._console = self._console[ended.end() :]
        return int(ended[1])

    def run(self, script, *, check=True, timeout_s=PATIENCE_S):
        """Run a script under `sh -e`; the result's `stdout` holds stderr too. What it starts with & goes on running."""
        self._job += 1
        (self._jobs / f"{self._job}.sh").write_text(script + "\n")
        self._process.stdin.write(b"%d\n" % self._job)
        status = self._status(timeout_s)
        output = (self._jobs / f"{self._job}.out").read_text(errors="replace")
        assert not (check and status), f"{script}\nended with status {status}:\n{output}"
        return subprocess.CompletedProcess(script, status, output)

    def add_units(self, *paths):
        """Give systemd these unit files or drop-in folders. It has no others but journald, sysinit and basic."""
        self.run(f"cp -r {shlex.join(map(str, paths))} /run/units; systemctl daemon-reload")

    def close(self):
        """Cut the power."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._scratch.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
