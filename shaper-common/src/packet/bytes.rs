//! A frame's bytes, wherever they lie.

use bytemuck::Pod;

pub trait Bytes {
    /// None if the bytes end first, or are out of this reader's reach.
    fn read<T: Pod>(&self, offset: usize) -> Option<T>;

    /// The same, where the offset varies in a frame that is known to have some length.
    #[inline(always)]
    fn read_anywhere<T: Pod>(&self, offset: usize) -> Option<T> {
        self.read(offset)
    }

    #[inline(always)]
    fn be16(&self, offset: usize) -> Option<u16> {
        self.read(offset).map(u16::from_be)
    }
}

impl Bytes for &[u8] {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: usize) -> Option<T> {
        self.get(offset..offset + size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }
}
