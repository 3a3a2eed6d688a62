//! Every call that depends on the operating system, with a portable fallback. Nothing else in the crate names one.

use std::io;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};

/// It is only a hint: a kernel without huge pages refuses it, and all else works as before.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(mapping: &MmapRaw) {
    let _ = mapping.advise(memmap2::Advice::HugePage);
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_: &MmapRaw) {}

/// A new mapping, and the `bytes` of it to use.
#[cfg(not(all(test, unix)))]
pub(crate) fn map(bytes: usize) -> io::Result<(MmapRaw, Range<usize>)> {
    Ok((MmapMut::map_anon(bytes.max(1))?.into(), 0..bytes))
}

/// In tests, the memory's last cache line is followed by a page that faults. Sanitizers do not watch mappings.
#[cfg(all(test, unix))]
pub(crate) fn map(bytes: usize) -> io::Result<(MmapRaw, Range<usize>)> {
    const LARGEST_PAGE: usize = 1 << 16;
    let end = bytes.next_multiple_of(LARGEST_PAGE);
    let mapping = MmapRaw::from(MmapMut::map_anon(end + LARGEST_PAGE)?);
    // SAFETY: these are whole pages of the new mapping, which nothing refers to.
    assert_eq!(unsafe { libc::mprotect(mapping.as_mut_ptr().add(end).cast(), LARGEST_PAGE, libc::PROT_NONE) }, 0);
    let start = end - bytes.next_multiple_of(64);
    Ok((mapping, start..start + bytes))
}
