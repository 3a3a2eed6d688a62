//! Zeroed, page-aligned memory that takes up room only once it is touched, and that tasks write through raw pointers.

use std::ops::Range;

use memmap2::MmapRaw;

use crate::{Error, os};

/// Smaller blocks are not worth a huge page to start with.
const MIN_CUT_BYTES: usize = 128 << 10;

#[derive(Debug)]
enum Memory {
    Whole(MmapRaw),
    Cut(os::HugeRun),
}

/// A run of huge pages to cut blocks from, which are then given back one by one. Less than one huge page beyond the
/// last block takes up room.
#[derive(Debug, Default)]
pub(crate) struct Slab(Option<os::HugeRun>);

impl Slab {
    pub(crate) fn cut(&mut self, what: &'static str, bytes: usize) -> Result<Mapping, Error> {
        if bytes < MIN_CUT_BYTES {
            return Mapping::new(what, bytes);
        }
        let run = os::HugeRun::cut(&mut self.0, bytes).map_err(|source| Error::OutOfMemory { what, bytes, source })?;
        Ok(Mapping { mapping: Memory::Cut(run), bytes: 0..bytes })
    }
}

/// A mapping of its own. It never makes a reference to its bytes, so pointers into it stay valid while it lives.
#[derive(Debug)]
pub(crate) struct Mapping {
    mapping: Memory,
    /// The part that is in use.
    bytes: Range<usize>,
}

impl Mapping {
    pub(crate) fn new(what: &'static str, bytes: usize) -> Result<Self, Error> {
        let (mapping, bytes) = os::map(bytes).map_err(|source| Error::OutOfMemory { what, bytes, source })?;
        Ok(Self { mapping: Memory::Whole(mapping), bytes })
    }

    /// Memory that is read from end to end in every step, where huge pages save page faults and TLB misses.
    pub(crate) fn with_huge_pages(what: &'static str, bytes: usize) -> Result<Self, Error> {
        let (mapping, bytes) = os::map(bytes).map_err(|source| Error::OutOfMemory { what, bytes, source })?;
        os::prefer_huge_pages(&mapping);
        Ok(Self { mapping: Memory::Whole(mapping), bytes })
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The address of the byte at `offset`.
    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        let start = match &self.mapping {
            Memory::Whole(mapping) => mapping.as_mut_ptr(),
            Memory::Cut(run) => run.start(),
        };
        start.wrapping_add(self.bytes.start + offset)
    }

    /// Some of its bytes.
    ///
    /// # Panics
    /// If they reach outside it.
    pub(crate) fn span(&self, offset: usize, len: usize) -> *mut [u8] {
        assert!(offset <= self.len() && len <= self.len() - offset, "the span is outside the mapping");
        std::ptr::slice_from_raw_parts_mut(self.at(offset), len)
    }
}
