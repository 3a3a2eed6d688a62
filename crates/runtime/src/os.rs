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

/// Whole pages of zeros, which are huge where the system allows. Dropping it unmaps just them.
#[cfg(target_os = "linux")]
#[derive(Debug)]
pub(crate) struct HugeRun {
    start: *mut u8,
    len: usize,
}

#[cfg(target_os = "linux")]
// SAFETY: it owns its memory, and only hands out a pointer.
unsafe impl Send for HugeRun {}
#[cfg(target_os = "linux")]
// SAFETY: likewise.
unsafe impl Sync for HugeRun {}

#[cfg(target_os = "linux")]
impl HugeRun {
    const HUGE_PAGE: usize = 2 << 20;
    /// The end of a run gets small pages, so a run is long enough for that to be a small part.
    const LEAST: usize = 8 * Self::HUGE_PAGE;

    /// Takes `bytes` from the start of `rest`, which is mapped anew if it is too short.
    pub(crate) fn cut(rest: &mut Option<Self>, bytes: usize) -> io::Result<Self> {
        // SAFETY: it only reads a setting, which every Linux has.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let len = bytes.min(isize::MAX as usize).next_multiple_of(page);
        let mut run = match rest.take().filter(|rest| rest.len >= len) {
            Some(run) => run,
            None => Self::map(Self::LEAST.next_multiple_of(len))?,
        };
        let cut = run.split_off(len);
        *rest = Some(run);
        Ok(cut)
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    /// `len` is whole pages, and the run starts on a huge one.
    fn map(len: usize) -> io::Result<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping at an address of the system's choice disturbs no other.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len + Self::HUGE_PAGE, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the new mapping, and the advice changes no contents.
        unsafe { libc::madvise(start, len + Self::HUGE_PAGE, libc::MADV_HUGEPAGE) };
        let mut whole = Self { start: start.cast(), len: len + Self::HUGE_PAGE };
        drop(whole.split_off(start.addr().wrapping_neg() % Self::HUGE_PAGE));
        Ok(whole.split_off(len))
    }

    /// Its first `len` bytes, which are whole pages.
    fn split_off(&mut self, len: usize) -> Self {
        let first = Self { start: self.start, len };
        (self.start, self.len) = (self.start.wrapping_add(len), self.len - len);
        first
    }
}

#[cfg(target_os = "linux")]
impl Drop for HugeRun {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: these are whole pages that it alone owns.
            unsafe { libc::munmap(self.start.cast(), self.len) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Debug)]
pub(crate) struct HugeRun(MmapRaw);

#[cfg(not(target_os = "linux"))]
impl HugeRun {
    pub(crate) fn cut(_: &mut Option<Self>, bytes: usize) -> io::Result<Self> {
        Ok(Self(MmapMut::map_anon(bytes)?.into()))
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::HugeRun;

    #[test]
    fn blocks_lie_end_to_end_from_a_huge_page_on_and_outlive_their_neighbours() {
        let (mut rest, bytes) = (None, 3 << 19);
        let mut blocks: Vec<_> = (0..24).map(|_| HugeRun::cut(&mut rest, bytes - 64).unwrap()).collect();
        assert_eq!(blocks[0].start().addr() % HugeRun::HUGE_PAGE, 0);
        assert_eq!(blocks[10].start().addr() - blocks[0].start().addr(), 10 * bytes);
        let ends = |block: &HugeRun| [0, bytes - 1].map(|offset| block.start().wrapping_add(offset));
        for (index, block) in blocks.iter().enumerate() {
            // SAFETY: both bytes are within the block.
            assert_eq!(ends(block).map(|end| unsafe { end.replace(index as u8) }), [0; 2]);
        }
        let kept: Vec<_> = blocks.drain(..).step_by(2).collect();
        drop(rest);
        for (index, block) in kept.iter().enumerate() {
            // SAFETY: likewise.
            assert_eq!(ends(block).map(|end| unsafe { end.read() }), [2 * index as u8; 2]);
        }
    }
}
