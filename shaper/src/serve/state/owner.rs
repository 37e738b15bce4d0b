//! Whose a folder of state is, and so which one a service goes on with.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::folder;
use super::format::Owner;
use crate::kernel::Attachment;
use crate::policy::Interfaces;

impl Owner {
    pub fn new(word: &str, config: &Path) -> Result<Self> {
        Ok(Self {
            interfaces: word.to_owned(),
            config: config.to_string_lossy().into_owned(),
            namespace: std::fs::metadata("/proc/thread-self/ns/net")?.ino(),
        })
    }

    /// Services keep apart by what they attach to, and by their policy file.
    pub fn folder_name(&self) -> String {
        let word = &self.interfaces;
        let digest = Sha256::new().chain_update(word).chain_update([0]).chain_update(&self.config);
        let plain = word.chars().take(32).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        format!("{}-{}", String::from_iter(plain), hex::encode(&digest.finalize()[..6]))
    }

    /// The folders that it may have had before its interfaces or its policy file were named otherwise, the
    /// likeliest first. An attachment that still runs tells, and after a reboot the folders themselves do.
    pub fn former_folders(&self, root: &Path) -> Vec<PathBuf> {
        let link = Attachment::link_of(&self.interfaces);
        let running = link.and_then(|link| Attachment::find(&link)).ok().flatten();
        let noted = running.and_then(|it| Some(root.join(it.current().notes.served_as.as_ref()?)));
        let folders = std::fs::read_dir(root).into_iter().flatten().flatten().map(|it| it.path());
        let mut own = Vec::from_iter(folders.filter_map(|path| {
            let saved = folder::read::<Self>(&path).ok()??;
            self.follows(&saved.state).then_some((saved.saved_at, path))
        }));
        own.sort();
        noted.into_iter().chain(own.into_iter().rev().map(|(_, path)| path)).collect()
    }

    /// Interfaces of one name are others in another namespace, whose number a new kernel may change.
    fn follows(&self, earlier: &Self) -> bool {
        let [own, other] = [self, earlier].map(|it| Interfaces::parse(&[&it.interfaces]).ok());
        own.zip(other).is_some_and(|(own, other)| own.overlap(&other))
            && (self.namespace == earlier.namespace || self.config == earlier.config)
    }
}
