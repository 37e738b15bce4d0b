//! Arrays in mapped memory: those of a BPF map for an attachment, and private ones for a replay.

#![expect(unsafe_code, reason = "views mapped memory as the core's types")]

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use shaper_common::abi::{
    Block, Chunk, Entry, FieldTables, Fleet, Flow, GroupStates, Head, Histories, Ledger, Pace,
    Profile, QueueState, RuleStates, Shared, Slot, Tags, Word,
};

/// A type that may live in a [`Region`].
///
/// # Safety
///
/// Any bytes must be a valid value, and all that it holds must be in a `Shared`: the kernel and other
/// commands may read and write it at any moment. Its size must be whole words.
pub unsafe trait Resident: Zeroable {}

macro_rules! residents {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of `Shared` integers, and aligned to a word at least.
        unsafe impl Resident for $type {}
    )*};
}

residents!(
    Head,
    Tags,
    Entry,
    Ledger,
    Pace,
    QueueState,
    Histories,
    Word,
    Chunk,
    Fleet,
    Flow,
    GroupStates,
    Profile,
    RuleStates,
    Shared<Block>,
    Shared<Slot>,
    Shared<FieldTables>
);

pub struct Region<T> {
    memory: MmapRaw,
    items: PhantomData<T>,
}

impl<T: Resident> Region<T> {
    /// Zeroes, which take up memory only once they are written.
    pub fn private(length: usize) -> io::Result<Self> {
        Ok(Self {
            memory: MmapOptions::new().len(length * size_of::<T>()).map_anon()?.into(),
            items: PhantomData,
        })
    }

    /// The values of an array map. The kernel refuses a length that the map does not have.
    pub fn of_map(map: BorrowedFd, length: usize) -> io::Result<Self> {
        Ok(Self {
            memory: MmapOptions::new().len(length * size_of::<T>()).map_raw(map.as_raw_fd())?,
            items: PhantomData,
        })
    }

    /// The words of one item and all after it.
    pub fn words_from(&self, index: usize) -> &[Word] {
        let items = &self[index..];
        // SAFETY: a resident is cells throughout, in whole and aligned words.
        unsafe { std::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items) / 8) }
    }

    /// Copies out `length` bytes, from the start of an item on.
    pub fn read_bytes(&self, index: usize, length: usize) -> Vec<u8> {
        let words = &self.words_from(index)[..length.div_ceil(8)];
        let mut bytes =
            words.iter().map(|word| word.get().to_ne_bytes()).collect::<Vec<_>>().into_flattened();
        bytes.truncate(length);
        bytes
    }

    /// Copies out the start of an item, or a run of items.
    pub fn read<U: Pod>(&self, index: usize) -> U {
        self.read_within(index, 0)
    }

    /// The same, from a whole number of words into an item.
    pub fn read_within<U: Pod>(&self, index: usize, offset: usize) -> U {
        let mut value = U::zeroed();
        let parts = bytemuck::bytes_of_mut(&mut value).chunks_mut(8);
        for (part, word) in
            parts.zip(&self.words_from(index)[offset / 8..][..size_of::<U>().div_ceil(8)])
        {
            part.copy_from_slice(&word.get().to_ne_bytes()[..part.len()]);
        }
        value
    }

    /// Takes one item of another, if both are that long.
    pub fn copy_item(&self, to: usize, other: &Self, from: usize) {
        if to < self.len() && from < other.len() {
            self.write(to, &other.read_bytes(from, size_of::<T>()));
        }
    }

    /// Takes the first `count` items of another.
    pub fn copy_from(&self, other: &Self, count: usize) {
        let words = &other.words_from(0)[..count * size_of::<T>() / 8];
        self.words_from(0).iter().zip(words).for_each(|(ours, theirs)| ours.set(theirs.get()));
    }

    /// Copies bytes in, word by word, from the start of an item on. The last word is filled with zeroes.
    pub fn write(&self, index: usize, bytes: &[u8]) {
        let (whole, rest) = bytes.as_chunks();
        let last =
            (!rest.is_empty()).then(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
        let words = &self.words_from(index)[..bytes.len().div_ceil(8)];
        for (word, bytes) in words.iter().zip(whole.iter().chain(&last)) {
            word.set(u64::from_ne_bytes(*bytes));
        }
    }
}

impl<T: Resident> Deref for Region<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and `T` is a resident.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().cast(),
                self.memory.len() / size_of::<T>(),
            )
        }
    }
}
