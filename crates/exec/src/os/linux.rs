//! Affinity and memory placement on Linux. None of these calls changes what any memory holds.

use super::Spread;
use crate::NodeId;
use libc::{c_int, c_long, c_ulong};
use std::{io, ops::Range, ptr};

const WORD_BITS: usize = c_ulong::BITS as usize;
/// The kernel's largest `NR_CPUS`; libc's `cpu_set_t` stops at 1,024.
const MASK_BITS: usize = 8192;
/// The kernel's largest `MAX_NUMNODES`.
const NODE_BITS: usize = 1024;
const MPOL_MF_MOVE: c_ulong = 2;

/// A set of CPUs or nodes, on the stack because a run allocates nothing.
struct Mask([c_ulong; MASK_BITS / WORD_BITS]);

impl Mask {
    fn of(ids: impl IntoIterator<Item = usize>) -> Self {
        let mut mask = Self([0; _]);
        for id in ids.into_iter().filter(|&id| id < MASK_BITS) {
            mask.0[id / WORD_BITS] |= 1 << (id % WORD_BITS);
        }
        mask
    }

    fn contains(&self, id: usize) -> bool {
        self.0.get(id / WORD_BITS).is_some_and(|word| word >> (id % WORD_BITS) & 1 == 1)
    }

    fn of_this_thread() -> io::Result<Self> {
        let mut mask = Self::of([]);
        // SAFETY: the kernel writes at most the size given, which is the mask's.
        check(unsafe { libc::sched_getaffinity(0, size_of::<Self>(), mask.0.as_mut_ptr().cast()) }.into())?;
        Ok(mask)
    }

    fn confine_this_thread(&self) -> io::Result<()> {
        // SAFETY: the kernel reads at most the size given, which is the mask's.
        check(unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) }.into())
    }
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPUs that the calling thread may use.
pub(crate) fn affinity() -> Option<Vec<usize>> {
    let mask = Mask::of_this_thread().ok()?;
    Some((0..MASK_BITS).filter(|&cpu| mask.contains(cpu)).collect())
}

/// Confines the calling thread to `cpus` for good.
pub(crate) fn pin(cpus: &[usize]) -> io::Result<()> {
    Mask::of(cpus.iter().copied()).confine_this_thread()
}

/// Migrates the calling thread to one of `cpus`, if its affinity allows, and leaves that affinity as it was.
pub(crate) fn move_to(cpus: &[usize]) -> bool {
    let Ok(original) = Mask::of_this_thread() else { return false };
    let target = Mask::of(cpus.iter().copied().filter(|&cpu| original.contains(cpu)));
    target.confine_this_thread().is_ok() && original.confine_this_thread().is_ok()
}

pub(crate) fn current_cpu() -> Option<usize> {
    // SAFETY: the call has no arguments and no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

pub(crate) fn thread_id() -> Option<u32> {
    // SAFETY: the call has no arguments and no preconditions.
    u32::try_from(unsafe { libc::syscall(libc::SYS_gettid) }).ok()
}

fn page_size() -> usize {
    // SAFETY: the call only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Sets the policy of every page that starts within `addresses`, and migrates those already present.
pub(crate) fn place(addresses: Range<usize>, spread: Spread, nodes: &[NodeId]) -> io::Result<()> {
    let invalid = || io::Error::from_raw_os_error(libc::EINVAL);
    if nodes.is_empty() || nodes.iter().any(|node| node.0 >= NODE_BITS) {
        return Err(invalid());
    }
    let round_up = |address: usize| address.checked_next_multiple_of(page_size()).ok_or_else(invalid);
    let (start, end) = (round_up(addresses.start)?, round_up(addresses.end)?);
    let mode = match spread {
        Spread::Prefer => libc::MPOL_PREFERRED,
        Spread::Interleave => libc::MPOL_INTERLEAVE,
    };
    let mask = Mask::of(nodes.iter().map(|node| node.0));
    // SAFETY: the kernel reads NODE_BITS bits of a longer mask. It validates the range, and keeps its contents.
    check(unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start,
            end - start,
            c_long::from(mode),
            mask.0.as_ptr(),
            NODE_BITS + 1,
            MPOL_MF_MOVE,
        )
    })
}

pub(crate) fn node_of(address: usize) -> io::Result<Option<NodeId>> {
    let page = address - address % page_size();
    let mut status: c_int = -1;
    // SAFETY: both arrays have the one element declared. With no target nodes, the call only reports.
    check(unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            0usize,
            1usize,
            &raw const page,
            ptr::null::<c_int>(),
            &raw mut status,
            0usize,
        )
    })?;
    Ok(usize::try_from(status).ok().map(NodeId))
}
