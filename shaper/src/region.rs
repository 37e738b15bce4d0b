//! Arrays in mapped memory: those of a BPF map for an attachment, and private ones for a replay.

#![expect(unsafe_code, reason = "views mapped memory as the core's types")]

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use shaper_common::counters::RuleState;
use shaper_common::policy::{Bank, Head};
use shaper_common::select::Node;
use shaper_common::table::{Detail, Entry, Tags};

/// A type that may live in a [`Region`].
///
/// # Safety
///
/// Any bytes must be a valid value, and whatever the kernel writes must be in a `Shared`.
pub unsafe trait Resident: Zeroable {}

macro_rules! residents {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of integers, and either all are `Shared` or the kernel only reads it.
        unsafe impl Resident for $type {}
    )*};
}

residents!(Head, Bank, Node, Tags, Entry, Detail, RuleState);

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

    /// Only the holder of the interface's lock writes, and only where no frame reads.
    pub fn as_mut(&mut self) -> &mut [T]
    where
        T: Pod,
    {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), self.len()) }
    }

    /// Overwrites an item with one of another region.
    pub fn copy_in(&mut self, index: usize, item: &T) {
        assert!(index < self.len());
        // SAFETY: the index is within the region, and the exclusive borrow keeps `item` out of it.
        unsafe { self.memory.as_mut_ptr().cast::<T>().add(index).copy_from_nonoverlapping(item, 1) }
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
