//! What a driver says of itself. Each answer is `None` if the driver does not give it.

#![expect(unsafe_code, reason = "the ethtool ioctl")]

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use super::link::Link;

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GFEATURES: u32 = 0x3a;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETH_SS_FEATURES: u32 = 4;

/// Room for any of the answers that we ask for, of which the longest has 8 words for each feature.
const WORDS: usize = 1 << 14;
const NAME_WORDS: usize = 8;

/// Each request is a structure of 32-bit words, which the kernel overwrites with its answer.
fn ask(link: &Link, request: &[u32]) -> Option<Vec<u32>> {
    let mut words = request.to_vec();
    words.resize(WORDS, 0);
    let mut request = Link::ioctl_request(
        &link.name,
        libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
    );
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: the request points to a buffer that outlives the call and is longer than any answer.
    (unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } == 0)
        .then_some(words)
}

fn name(words: &[u32]) -> Option<String> {
    Some(
        CStr::from_bytes_until_nul(bytemuck::cast_slice(words))
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

pub fn driver(link: &Link) -> Option<String> {
    name(&ask(link, &[ETHTOOL_GDRVINFO])?[1..=NAME_WORDS])
}

pub struct Channels {
    pub combined: u32,
    pub max_combined: u32,
}

pub fn channels(link: &Link) -> Option<Channels> {
    ask(link, &[ETHTOOL_GCHANNELS])
        .map(|words| Channels { max_combined: words[4], combined: words[8] })
}

/// The names of the offloads that are on.
pub fn active_features(link: &Link) -> Option<Vec<String>> {
    let names = ask(link, &[ETHTOOL_GSTRINGS, ETH_SS_FEATURES])?;
    let (count, names) = (names[2], &names[3..]);
    let states = ask(link, &[ETHTOOL_GFEATURES, count.div_ceil(32)])?;
    // For each 32 features: which are available, requested, active, and fixed.
    let is_active = |feature: usize| states[2..][feature / 32 * 4 + 2] >> (feature % 32) & 1 != 0;
    Some(
        names
            .chunks(NAME_WORDS)
            .take(count as usize)
            .enumerate()
            .filter(|(feature, _)| is_active(*feature))
            .filter_map(|(_, words)| name(words))
            .collect(),
    )
}
