//! The parameters of attention.

use std::ops::Range;
use std::sync::Arc;

use super::driver;
use super::softmax::state_len;

/// Which keys a query sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// Its own position and all before it.
    #[default]
    Causal,
    /// This many positions, ending with its own.
    Window(usize),
    /// All of them.
    Full,
}

impl Mask {
    /// The positions, of `len` cached ones, that the query at `position` sees.
    pub fn visible(self, position: usize, len: usize) -> Range<usize> {
        let end = position.saturating_add(1);
        match self {
            Mask::Causal => 0..end.min(len),
            Mask::Window(window) => end.saturating_sub(window).min(len)..end.min(len),
            Mask::Full => 0..len,
        }
    }
}

/// A number added to each score, by query head and by the key's position minus the query's.
#[derive(Clone, Debug, PartialEq)]
pub struct RelativeBias {
    heads: usize,
    reach: usize,
    table: Arc<[f32]>,
}

impl RelativeBias {
    /// Tabulates `bias(head, distance)` for distances from `-reach` to `reach`. Keys farther away count as that far.
    pub fn from_fn(heads: usize, reach: usize, bias: impl Fn(usize, isize) -> f32) -> Self {
        let distances = -(reach as isize)..=reach as isize;
        let entries = (0..heads).flat_map(|head| distances.clone().map(move |distance| (head, distance)));
        Self { heads, reach, table: entries.map(|(head, distance)| bias(head, distance)).collect() }
    }

    /// The query heads that it covers.
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// The bias of `head` for a query and a key at these positions.
    ///
    /// # Panics
    /// If there is no such head.
    #[inline]
    pub fn get(&self, head: usize, query: usize, key: usize) -> f32 {
        self.table[head * (2 * self.reach + 1) + (key + self.reach).saturating_sub(query).min(2 * self.reach)]
    }

    /// Adds the bias to a query's `scores` for the keys from `first_key` on.
    #[inline(always)]
    pub(super) fn add_to(&self, scores: &mut [f32], head: usize, query: usize, first_key: usize) {
        let row = &self.table[head * (2 * self.reach + 1)..][..2 * self.reach + 1];
        let (far_behind, rest) = scores.split_at_mut(query.saturating_sub(first_key + self.reach).min(scores.len()));
        let near = row.get((first_key + self.reach).saturating_sub(query)..).unwrap_or_default();
        let (within, far_ahead) = rest.split_at_mut(near.len().min(rest.len()));
        far_behind.iter_mut().for_each(|score| *score += row[0]);
        within.iter_mut().zip(near).for_each(|(score, bias)| *score += bias);
        far_ahead.iter_mut().for_each(|score| *score += row[2 * self.reach]);
    }
}

/// The shape, scale, mask and bias of attention.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct AttentionSpec {
    pub(super) head_dim: usize,
    pub(super) group: usize,
    pub(super) scale: f32,
    pub(super) mask: Mask,
    pub(super) bias: Option<RelativeBias>,
}

impl AttentionSpec {
    /// Causal attention, scaled by `1 / sqrt(head_dim)`, in which `group` query heads share a key/value head.
    ///
    /// # Panics
    /// If either is zero.
    pub fn new(head_dim: usize, group: usize) -> Self {
        assert!(head_dim > 0 && group > 0, "attention needs features and heads");
        Self { head_dim, group, scale: (head_dim as f32).sqrt().recip(), mask: Mask::Causal, bias: None }
    }

    /// Sets the factor on the dot products.
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Sets which keys a query sees.
    pub fn with_mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    /// Adds a bias to the scores.
    pub fn with_bias(self, bias: RelativeBias) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// The features of one head.
    pub fn head_dim(&self) -> usize {
        self.head_dim
    }

    /// The features of all the query heads that share a key/value head.
    pub fn group_width(&self) -> usize {
        self.group * self.head_dim
    }

    /// The factor on the dot products.
    pub fn scale(&self) -> f32 {
        self.scale
    }

    /// Which keys a query sees.
    pub fn mask(&self) -> Mask {
        self.mask
    }

    /// The bias on the scores.
    pub fn bias(&self) -> Option<&RelativeBias> {
        self.bias.as_ref()
    }

    /// The floats in which one split leaves its result for one token and key/value head: whole cache lines.
    pub fn split_width(&self) -> usize {
        self.group * state_len(self.head_dim)
    }

    /// The floats of scratch memory that a call needs, however many queries and keys it has.
    pub fn scratch_len(&self) -> usize {
        driver::scratch_len(self.head_dim)
    }
}
