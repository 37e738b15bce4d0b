//! Makes the initramfs that a machine runs from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use crate::setup;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Floor,
    #[value(name = "6.12")]
    Recent,
    /// 6.1 too. Its machine has only BusyBox.
    #[value(skip)]
    Arm64,
}

const MODULES: [&str; 31] = [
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
    "macvlan",
    "ip_gre",
    "vxlan",
    "nf_tables",
    "nf_flow_table_inet",
    "nft_flow_offload",
    "nft_ct",
    "nft_nat",
    "nft_chain_nat",
    "tcp_diag",
    "virtio_pci",
    "virtio_net",
    "virtio_blk",
    "ext4",
    "crc32c_generic",
];
const FEW_MODULES: [&str; 5] = ["tun", "sch_ingress", "cls_bpf", "virtio_pci", "virtio_net"];
const TOOLS: [&str; 8] = ["ethtool", "ip", "ss", "tc", "mount", "setpriv", "nft", "wg"];
/// The last line of a script that has succeeded.
pub const PASSED: &str = "the script passed";

/// What a script finds around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guest {
    /// BusyBox, and [`TOOLS`].
    Bare,
    /// BusyBox alone, with no C library.
    Empty,
    /// The same in 128 MB.
    Tiny,
    /// A real Debian 12, in which systemd starts the script: once, and again after a reboot.
    Debian,
}

/// A kernel and its initramfs, ready to boot.
pub struct Image {
    pub release: String,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub disk: Option<PathBuf>,
    pub memory: &'static str,
    /// Holds the initramfs, and removes it when dropped.
    _scratch: TempDir,
}

impl Kernel {
    pub const ALL: [Self; 2] = [Self::Floor, Self::Recent];

    /// The folder with this kernel's `boot` and `lib/modules`.
    fn unpack(self, sh: &Shell) -> Result<PathBuf> {
        let metapackage = match self {
            Self::Floor => "linux-image-cloud-amd64",
            Self::Recent => "linux-image-6.12-cloud-amd64",
            Self::Arm64 => return setup::unpacked_for_arm64(sh, "linux-image-cloud-arm64", true),
        };
        let depends = || cmd!(sh, "apt-cache depends {metapackage}").ignore_stderr().read();
        let listing = depends().or_else(|_| setup::update_apt(sh).and_then(|()| Ok(depends()?)))?;
        let package =
            listing.split_whitespace().skip(1).find(|word| word.starts_with("linux-image-"));
        setup::unpacked(sh, package.with_context(|| format!("{metapackage} names no kernel"))?)
    }

    pub(super) fn pack(
        self,
        sh: &Shell,
        guest: Guest,
        files: &[PathBuf],
        script: &str,
    ) -> Result<Image> {
        setup::packages(
            sh,
            &[
                "busybox-static",
                "cpio",
                "kmod",
                "iproute2",
                "e2fsprogs",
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
        let (is_arm64, is_tiny) = (matches!(self, Self::Arm64), guest == Guest::Tiny);
        let has_tools = !is_arm64 && !is_tiny && guest != Guest::Empty;
        add_modules(
            sh,
            root,
            (&modules, &release),
            if has_tools { &MODULES } else { &FEW_MODULES },
        )?;
        let busybox = if is_arm64 {
            setup::unpacked_for_arm64(sh, "busybox-static", false)?
        } else {
            "/".into()
        };
        sh.copy_file(busybox.join("bin/busybox"), sh.create_dir(root.join("bin"))?)?;
        match has_tools {
            true => add_program(sh, root, "/sbin/modprobe".as_ref(), "/sbin/modprobe".as_ref())?,
            false => std::os::unix::fs::symlink(
                "/bin/busybox",
                sh.create_dir(root.join("sbin"))?.join("modprobe"),
            )?,
        }
        let path = setup::path(sh)?;
        for tool in TOOLS.into_iter().filter(|_| has_tools) {
            let found = setup::find(&path, tool);
            add_program(
                sh,
                root,
                &found.with_context(|| format!("{tool} is missing"))?,
                &Path::new("/usr/bin").join(tool),
            )?;
        }
        for file in files {
            add_program(sh, root, file, file)?;
        }
        let disk = (guest == Guest::Debian).then(|| scratch.path().join("disk"));
        if let Some(disk) = &disk {
            cmd!(sh, "/sbin/mke2fs -q -t ext4 {disk} 2G").quiet().ignore_stdout().run()?;
            let debian = setup::debian(sh, &["systemd", "kmod", "iproute2", "redis-server"])?;
            sh.copy_file(debian, root.join("debian.tar"))?;
            sh.write_file(
                root.join("files"),
                String::from_iter(files.iter().map(|it| format!("{}\n", it.display()))),
            )?;
        }
        sh.write_file(root.join("script"), format!("{script}\necho {PASSED}\n"))?;
        sh.write_file(root.join("init"), include_str!("init.sh"))?;
        cmd!(sh, "chmod +x {root}/init").quiet().run()?;
        let _inside = sh.push_dir(root);
        let initramfs = scratch.path().join("initramfs");
        cmd!(sh, "cpio --quiet -o -H newc -O {initramfs}")
            .stdin(cmd!(sh, "find .").read()?)
            .quiet()
            .run()?;
        let kernel = kernel.join(format!("boot/vmlinuz-{release}"));
        Ok(Image {
            release,
            kernel,
            initramfs,
            disk,
            memory: if is_tiny { "128M" } else { "3G" },
            _scratch: scratch,
        })
    }
}

/// Adds the modules that the tests use. The kernel loads each on demand, as on a real machine.
fn add_modules(
    sh: &Shell,
    root: &Path,
    (modules, release): (&Path, &str),
    wanted: &[&str],
) -> Result<()> {
    let base = modules.ancestors().nth(3).context("modules lie in lib/modules")?;
    if !modules.join("modules.dep").exists() {
        cmd!(sh, "/sbin/depmod -b {base} {release}").quiet().run()?;
    }
    let folder = sh.create_dir(root.join("lib/modules").join(release))?;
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
    Ok(cmd!(sh, "/sbin/depmod -b {root} {release}").quiet().run()?)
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
