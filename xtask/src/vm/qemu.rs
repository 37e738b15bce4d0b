//! Starts a machine, and reads its console.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::image::{Image, PASSED};
use crate::setup;

/// These end a machine that hangs.
const TIME_LIMIT: &str = "70m";
const TIME_TO_BOOT: &str = "10s";

/// A trial that fails takes all of [`TIME_TO_BOOT`], so there is only one.
static HAS_KVM: OnceLock<bool> = OnceLock::new();

pub struct Qemu {
    program: PathBuf,
    has_kvm: bool,
    is_arm64: bool,
}

impl Qemu {
    /// Within a virtual machine, KVM can be there and not work. So it has to boot `trial` first.
    /// `SHAPER_NO_KVM` turns it down.
    pub fn find(sh: &Shell, trial: impl FnOnce() -> Result<Image>) -> Result<Self> {
        // Before 8.1, QEMU can run a stale copy of code that another CPU has patched. Attaching XDP patches
        // the kernel, which then panics with `Oops: int3`. Debian 12's QEMU only lends libraries and firmware.
        setup::packages(sh, &["qemu-system-x86"])?;
        let program =
            setup::unpacked_backport(sh, "qemu-system-x86")?.join("usr/bin/qemu-system-x86_64");
        if let Some(&has_kvm) = HAS_KVM.get() {
            return Ok(Self { program, has_kvm, is_arm64: false });
        }
        let with_kvm = Self { program, has_kvm: true, is_arm64: false };
        let has_kvm = sh.var_os("SHAPER_NO_KVM").is_none()
            && String::from_utf8_lossy(&with_kvm.command(&trial()?, TIME_TO_BOOT).output()?.stdout)
                .contains(PASSED);
        Ok(Self { has_kvm: *HAS_KVM.get_or_init(|| has_kvm), ..with_kvm })
    }

    pub fn for_arm64(sh: &Shell) -> Result<Self> {
        setup::packages(sh, &["qemu-system-x86"])?;
        let program =
            setup::unpacked_backport(sh, "qemu-system-arm")?.join("usr/bin/qemu-system-aarch64");
        Ok(Self { program, has_kvm: false, is_arm64: true })
    }

    pub fn kind(&self) -> &'static str {
        if self.has_kvm { "kvm" } else { "emulated" }
    }

    fn command(
        &self,
        Image { kernel, initramfs, disk, memory, .. }: &Image,
        time_limit: &str,
    ) -> Command {
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", time_limit]).arg(&self.program).args([
            "-L",
            "/usr/share/qemu",
            "-L",
            "/usr/share/seabios",
        ]);
        qemu.args(if self.has_kvm {
            ["-accel", "kvm", "-cpu", "host"]
        } else if self.is_arm64 {
            ["-machine", "virt", "-cpu", "cortex-a72"]
        } else {
            ["-accel", "tcg", "-cpu", "qemu64"]
        });
        qemu.args(["-smp", "2", "-m", memory]);
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
        for card in ["near", "far"] {
            qemu.args(["-netdev", &format!("hubport,id={card},hubid=0")]);
            qemu.args(["-device", &format!("virtio-net-pci,netdev={card},romfile=")]);
        }
        if let Some(disk) = disk {
            qemu.args([
                "-drive",
                &format!("file={},format=raw,if=virtio,cache=unsafe", disk.display()),
            ]);
        }
        qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs).arg("-append");
        let console = if self.is_arm64 { "ttyAMA0" } else { "ttyS0" };
        qemu.arg(format!(
            "console={console} quiet panic=-1 mitigations=off tsc=reliable init_on_alloc=0"
        ))
        .stdin(Stdio::null());
        qemu
    }

    pub fn boot(&self, image: &Image) -> Result<String> {
        let mut machine = self.command(image, TIME_LIMIT).stdout(Stdio::piped()).spawn()?;
        let mut printed = String::new();
        for line in
            BufReader::new(machine.stdout.take().context("QEMU has no output")?).split(b'\n')
        {
            let line = line?;
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            printed += &format!("{line}\n");
            println!("{}: {line}", image.release);
        }
        ensure!(machine.wait()?.success(), "QEMU failed, or ran past {TIME_LIMIT}");
        ensure!(printed.lines().any(|line| line == PASSED), "the tests failed");
        Ok(printed)
    }
}
