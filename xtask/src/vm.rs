//! Boots Debian's kernels in QEMU and runs programs there, from an initramfs made for the run.
//!
//! Files keep the paths that they have here, so a test finds the shaper binary where cargo said.
//! The machine's one network card is wired to its other one, and to nothing else.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, TempDir, cmd};

use crate::setup;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Floor,
    #[value(name = "6.12")]
    Recent,
}

const MODULES: [&str; 20] = [
    "veth",
    "tun",
    "ifb",
    "sch_fq",
    "sch_fq_codel",
    "sch_cake",
    "sch_htb",
    "wireguard",
    "sch_ingress",
    "cls_bpf",
    "cls_u32",
    "act_mirred",
    "act_gact",
    "bonding",
    "bridge",
    "8021q",
    "ip_gre",
    "nf_tables",
    "virtio_pci",
    "virtio_net",
];
const TOOLS: [&str; 7] = ["ethtool", "ip", "tc", "mount", "setpriv", "nft", "wg"];
/// Ends a machine that hangs. On a slow host, all the kernel tests take some 45 minutes.
const TIME_LIMIT: &str = "70m";
const PASSED: &str = "the script passed";

/// A kernel and its initramfs, ready to boot.
struct Machine {
    release: String,
    kernel: PathBuf,
    initramfs: PathBuf,
    /// Holds the initramfs, and removes it when dropped.
    _scratch: TempDir,
}

/// Runs each shell script as root in a machine of its own, all at once, and fails if any does. Returns
/// what they printed.
pub fn run(sh: &Shell, kernel: Kernel, programs: &[PathBuf], scripts: &[String]) -> Result<String> {
    let machines = scripts.iter().map(|script| kernel.pack(sh, programs, script));
    let machines = machines.collect::<Result<Vec<_>>>()?;
    let qemu = emulator(sh)?;
    std::thread::scope(|scope| {
        let running: Vec<_> = machines
            .iter()
            .map(|machine| {
                scope.spawn(|| {
                    boot(&qemu, machine).with_context(|| format!("on Linux {}", machine.release))
                })
            })
            .collect();
        running.into_iter().map(|thread| thread.join().expect("booting does not panic")).collect()
    })
}

/// Before 8.1, QEMU can run a stale copy of code that another CPU has patched. Attaching XDP patches
/// the kernel, which then panics with `Oops: int3`. Debian 12's QEMU only lends libraries and firmware.
fn emulator(sh: &Shell) -> Result<PathBuf> {
    setup::packages(sh, &["qemu-system-x86"])?;
    Ok(setup::unpacked_backport(sh, "qemu-system-x86")?.join("usr/bin/qemu-system-x86_64"))
}

impl Kernel {
    pub const ALL: [Self; 2] = [Self::Floor, Self::Recent];

    /// The folder with this kernel's `boot` and `lib/modules`.
    fn unpack(self, sh: &Shell) -> Result<PathBuf> {
        let metapackage = match self {
            Self::Floor => "linux-image-cloud-amd64",
            Self::Recent => "linux-image-6.12-cloud-amd64",
        };
        let depends = || cmd!(sh, "apt-cache depends {metapackage}").ignore_stderr().read();
        let listing = depends().or_else(|_| setup::update_apt(sh).and_then(|()| Ok(depends()?)))?;
        let package =
            listing.split_whitespace().skip(1).find(|word| word.starts_with("linux-image-"));
        setup::unpacked(sh, package.with_context(|| format!("{metapackage} names no kernel"))?)
    }

    /// Makes a machine that has `programs` and runs `script`.
    fn pack(self, sh: &Shell, programs: &[PathBuf], script: &str) -> Result<Machine> {
        setup::packages(
            sh,
            &[
                "busybox-static",
                "cpio",
                "kmod",
                "iproute2",
                "ethtool",
                "nftables",
                "wireguard-tools",
                "xz-utils",
            ],
        )?;
        let kernel = self.unpack(sh)?;
        let modules = ["lib/modules", "usr/lib/modules"].map(|path| kernel.join(path));
        let modules =
            modules.iter().find(|path| path.exists()).context("the kernel has no modules")?;
        let modules = sh.read_dir(modules)?.pop().context("the kernel has no modules")?;
        let release = modules.file_name().unwrap_or_default().to_string_lossy().into_owned();

        let scratch = sh.create_temp_dir()?;
        let root = &scratch.path().join("root");
        add_modules(sh, root, &modules, &release)?;
        sh.copy_file("/bin/busybox", sh.create_dir(root.join("bin"))?)?;
        let path = format!("{}:/usr/sbin:/sbin", sh.var("PATH")?);
        for tool in TOOLS {
            let found = std::env::split_paths(&path)
                .map(|folder| folder.join(tool))
                .find(|path| path.exists());
            add_program(
                sh,
                root,
                &found.with_context(|| format!("{tool} is missing"))?,
                &Path::new("/usr/bin").join(tool),
            )?;
        }
        for program in programs {
            add_program(sh, root, program, program)?;
        }
        sh.write_file(root.join("script"), script)?;
        sh.write_file(root.join("init"), include_str!("vm-init.sh").replace("$PASSED", PASSED))?;
        cmd!(sh, "chmod +x {root}/init").quiet().run()?;
        let _inside = sh.push_dir(root);
        let initramfs = scratch.path().join("initramfs");
        cmd!(sh, "cpio --quiet -o -H newc -O {initramfs}")
            .stdin(cmd!(sh, "find .").read()?)
            .quiet()
            .run()?;
        let kernel = kernel.join(format!("boot/vmlinuz-{release}"));
        Ok(Machine { release, kernel, initramfs, _scratch: scratch })
    }
}

/// Adds the modules that the tests use. The kernel loads each on demand, as on a real machine.
fn add_modules(sh: &Shell, root: &Path, modules: &Path, release: &str) -> Result<()> {
    let base = modules.ancestors().nth(3).context("modules lie in lib/modules")?;
    if !modules.join("modules.dep").exists() {
        cmd!(sh, "/sbin/depmod -b {base} {release}").quiet().run()?;
    }
    let folder = sh.create_dir(root.join("lib/modules").join(release))?;
    let wanted = MODULES;
    let needed = cmd!(
        sh,
        "/sbin/modprobe -d {base} -S {release} -C /dev/null --show-depends -a {wanted...}"
    )
    .read()?;
    for file in needed.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        sh.copy_file(file.trim(), &folder)?;
    }
    for packed in
        sh.read_dir(&folder)?.iter().filter(|file| file.extension() == Some("xz".as_ref()))
    {
        cmd!(sh, "xz -d {packed}").quiet().run()?;
    }
    for list in ["modules.order", "modules.builtin", "modules.builtin.modinfo"] {
        sh.copy_file(modules.join(list), &folder)?;
    }
    cmd!(sh, "/sbin/depmod -b {root} {release}").quiet().run()?;
    add_program(sh, root, "/sbin/modprobe".as_ref(), "/sbin/modprobe".as_ref())
}

/// Copies a program, and the libraries that it needs.
fn add_program(sh: &Shell, root: &Path, program: &Path, to: &Path) -> Result<()> {
    let libraries = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
    let libraries =
        libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    for (from, to) in libraries.map(|library| (library, library)).chain([(program, to)]) {
        let to = root.join(to.strip_prefix("/")?);
        sh.create_dir(to.parent().unwrap_or(root))?;
        sh.copy_file(from, to)?;
    }
    Ok(())
}

fn boot(emulator: &Path, Machine { release, kernel, initramfs, .. }: &Machine) -> Result<String> {
    let mut qemu = Command::new("timeout");
    qemu.arg(TIME_LIMIT).arg(emulator).args(["-L", "/usr/share/qemu", "-L", "/usr/share/seabios"]);
    qemu.args(["-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "3G"]);
    qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
    for card in ["near", "far"] {
        qemu.args(["-netdev", &format!("hubport,id={card},hubid=0")]);
        qemu.args(["-device", &format!("virtio-net-pci,netdev={card},romfile=")]);
    }
    qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs);
    qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable"]);
    let mut machine = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut printed = String::new();
    for line in BufReader::new(machine.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        printed += &format!("{line}\n");
        println!("{release}: {line}");
    }
    ensure!(machine.wait()?.success(), "QEMU failed, or ran past {TIME_LIMIT}");
    ensure!(printed.lines().any(|line| line == PASSED), "the tests failed");
    Ok(printed)
}
