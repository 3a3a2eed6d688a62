//! Eviction from the layers that have a limit, head by head.
//!
//! A full table is the kept pages, the pages to free, and the recent ones. Keys carry their positions in their rotation,
//! so their order does not matter: those that stay move from the pages to free into the slots of those that go. The
//! freed pages then go to the end of the table, for the next tokens.

use corewise_graph::KvLimit;
use corewise_kernels::{KvHalf, PAGE_POSITIONS};

use super::layout::StateLayout;
use super::page::KvPage;
use super::pool::Block;

/// A sequence's first positions take the attention that a head has no use for, so they always stay.
const FIRST_POSITIONS: usize = 4;

/// # Safety
/// Nothing else refers to `state`, or to any of `pages` before the recent ones.
pub(super) unsafe fn evict(layout: &StateLayout, limit: KvLimit, pages: &mut [KvPage], state: &Block) {
    let (kept, older) = (limit.kept * PAGE_POSITIONS, (limit.kept + limit.freed) * PAGE_POSITIONS);
    let mut slots = Vec::with_capacity(older);
    for (layer, head, bytes) in layout.recurrent.tallies() {
        // SAFETY: the caller has the block to itself.
        let totals: &mut [f32] =
            bytemuck::cast_slice_mut(unsafe { &mut *state.mapping().span(bytes.start, bytes.len()) });
        slots.clear();
        slots.extend(FIRST_POSITIONS..older);
        let (going, _, _) =
            slots.select_nth_unstable_by(older - kept, |&a, &b| totals[a].total_cmp(&totals[b]).then(a.cmp(&b)));
        going.sort_unstable();
        let (holes, dropped) = going.split_at(going.partition_point(|&slot| slot < kept));
        let staying = (kept..older).filter(|slot| dropped.binary_search(slot).is_err());
        for (from, &to) in staying.zip(holes) {
            totals[to] = totals[from];
            for half in [KvHalf::Keys, KvHalf::Values] {
                let [source, target] = [from, to].map(|slot| pages[slot / PAGE_POSITIONS].half(layer, head, half));
                // SAFETY: they are in different pages, both before the recent ones.
                let (source, target) = unsafe { (&*source, &mut *target) };
                let (from, to) = ((source, from % PAGE_POSITIONS), (target, to % PAGE_POSITIONS));
                layout.kv_type.copy_slot(half, layout.head_dim(layer), from, to);
            }
        }
        totals.copy_within(older.., kept);
    }
    pages[limit.kept..].rotate_left(limit.freed);
}
