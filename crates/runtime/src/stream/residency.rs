//! Which weights stay in memory under a budget, and how large the cache for the others is.
//!
//! Invariant: the cache can hold all that any one layer streams. A stage lies within a layer, so it always fits.

use std::collections::{BTreeMap, HashMap};

use corewise_graph::{Graph, Layout, Op, WeightInfo};
use corewise_kernels::PANEL_ROWS;

use super::{Geometry, MatrixReader, readers};
use crate::weights::{problem, streamable_bytes};
use crate::{Error, WeightSource, Weights};

/// About what the cache's tables take for each unit. Only columns are so many that it counts.
const COLUMN_TABLE_BYTES: usize = 96;

/// For each size of unit, a number of them.
type Counts = BTreeMap<usize, usize>;

/// Which of a model's weights can be streamed, for [`Weights::load_within`].
///
/// In a mixture those are the experts, and in a model with pruned inputs the columns of the matrices that take them.
/// Otherwise they are the matrices of the layers, which are told apart by the first
/// number in their [scopes](corewise_graph::GraphBuilder::scope), as in `layers.3.mlp`.
#[derive(Debug)]
pub struct Residency {
    weights: Vec<WeightInfo>,
    candidates: Vec<Candidate>,
    layers: usize,
    /// Whether a token needs only some units of a matrix.
    is_selective: bool,
    strength: Option<f32>,
    obstacle: Option<Error>,
}

/// A matrix that can be streamed.
#[derive(Debug)]
pub(super) struct Candidate {
    /// Its place among the weights.
    pub(super) tensor: usize,
    pub(super) geometry: Geometry,
    /// A matrix that is held by column has none until it has been [spilled](Split::spill).
    pub(super) reader: Option<Box<dyn MatrixReader>>,
    layer: usize,
}

/// A budget, shared out.
#[derive(Debug)]
pub(crate) struct Split {
    pub(crate) weights: Vec<WeightInfo>,
    pub(super) streamed: Vec<Candidate>,
    /// The candidates that stay in memory, by their places among the weights.
    pub(super) kept: Vec<usize>,
    pub(super) slots: Counts,
    /// That of the cache-aware mode.
    pub(super) strength: Option<f32>,
}

impl Split {
    /// The weights that are streamed, by their places among all. The cache numbers them in this order.
    pub(crate) fn streamed(&self) -> impl Iterator<Item = usize> {
        self.streamed.iter().map(|matrix| matrix.tensor)
    }

    /// Gives each matrix that is held by column the reader that `spill` makes for it, given its place among the weights.
    pub(crate) fn spill(
        &mut self,
        mut spill: impl FnMut(usize) -> Result<Box<dyn MatrixReader>, Error>,
    ) -> Result<(), Error> {
        for matrix in self.streamed.iter_mut().filter(|matrix| matrix.geometry.by_column) {
            matrix.reader = Some(spill(matrix.tensor)?);
        }
        Ok(())
    }
}

impl Residency {
    /// Finds out for `weights`, given every graph that will run on them. It reads no weight.
    pub fn new(weights: &[WeightInfo], graphs: &[&Graph], source: &impl WeightSource) -> Self {
        let is_selective = weights.iter().any(|info| matches!(info.layout, Layout::Experts(_) | Layout::Columns));
        let mut layers = HashMap::new();
        // `None` for a weight that some op needs in memory.
        let mut layer_of: HashMap<&str, Option<usize>> = HashMap::new();
        for (index, graph) in graphs.iter().enumerate() {
            for node in graph.nodes() {
                let layer = match node.op {
                    Op::ExpertMatmul(_) => Some(layer_name(&node.scope).unwrap_or(&node.scope)),
                    Op::SparseMatmul(_) if matches!(graph.node(node.inputs[0]).op, Op::Prune(_)) => {
                        Some(layer_name(&node.scope).unwrap_or(&node.scope))
                    }
                    Op::Matmul(_) if !is_selective => layer_name(&node.scope),
                    _ => None,
                };
                let layer = layer.map(|name| {
                    let next = layers.len();
                    *layers.entry((index, name)).or_insert(next)
                });
                for &weight in node.op.weights() {
                    let known = layer_of.entry(&graph.weight(weight).name).or_insert(layer);
                    *known = known.filter(|_| *known == layer);
                }
            }
        }

        let (mut candidates, mut obstacle) = (Vec::new(), None);
        for (tensor, info) in weights.iter().enumerate() {
            let by_column = info.layout == Layout::Columns;
            // Packing a part of a panel allocates.
            let is_whole = by_column || info.rows.is_some_and(|rows| rows.is_multiple_of(PANEL_ROWS));
            let Some(&Some(layer)) = layer_of.get(info.name.as_str()).filter(|_| is_whole) else { continue };
            match (!by_column).then(|| source.stream(info)).transpose() {
                Ok(reader) => candidates.push(Candidate { tensor, geometry: Geometry::of(info), reader, layer }),
                Err(why) => {
                    _ = obstacle.get_or_insert_with(|| problem(info, &format!("it cannot be streamed, as {why}")))
                }
            }
        }
        Self { weights: weights.to_vec(), candidates, layers: layers.len(), is_selective, strength: None, obstacle }
    }

    /// Lets steps of a few tokens prefer, among experts or pruned columns of like score, those that are in the cache.
    /// **Results then depend on the budget and on what ran before.**
    ///
    /// `strength` is from 0 to 1. A column that is not cached ranks as if its input were smaller by that share. A cached
    /// expert ranks higher by a share of the range of the token's scores, and the best expert is always taken.
    #[must_use]
    pub fn cache_aware(self, strength: f32) -> Self {
        Self { strength: Some(strength).filter(|&strength| strength > 0.0).map(|it| it.min(1.0)), ..self }
    }

    /// The least budget: what must stay in memory, and a cache for one layer. It is at most [`Weights::size`].
    pub fn minimum(&self) -> usize {
        self.least_for(&self.candidates.iter().collect::<Vec<_>>()).min(Weights::size(&self.weights))
    }

    /// The first matrix that raises the minimum because its source cannot stream it, with the cause.
    pub fn obstacle(&self) -> Option<&Error> {
        self.obstacle.as_ref()
    }

    /// Streams nothing if `budget` holds all the weights.
    pub(crate) fn split(self, budget: usize) -> Result<Split, Error> {
        if budget < self.minimum() {
            return Err(Error::Budget { budget, minimum: self.minimum() });
        }
        // A dense model needs every layer in every step, which defeats any cache, so it keeps as many as fit. They are
        // spread evenly, so that the disk has others to read while they run.
        let layers = self.layers;
        let streams = move |kept: usize, matrix: &Candidate| matrix.layer * kept % layers >= kept;
        let least = |kept| self.least_for(&self.candidates.iter().filter(|it| streams(kept, it)).collect::<Vec<_>>());
        let fits = |&kept: &usize| (!self.is_selective || kept == layers) && least(kept) <= budget;
        let kept = (1..=layers).rev().find(fits).unwrap_or(0);
        let spare = budget - least(kept);

        let (streamed, kept): (Vec<_>, Vec<_>) = self.candidates.into_iter().partition(|it| streams(kept, it));
        let (all, mut slots) = (count(&streamed), one_layer(&streamed.iter().collect::<Vec<_>>()));
        let wanted = (size(&all) - size(&slots)).max(spare).max(1);
        for (class, slots) in &mut slots {
            *slots += ((all[class] - *slots) as u128 * spare as u128 / wanted as u128) as usize;
        }
        Ok(Split {
            weights: self.weights,
            streamed,
            kept: kept.iter().map(|it| it.tensor).collect(),
            slots,
            strength: self.strength,
        })
    }

    /// The least memory with which just these are streamed.
    fn least_for(&self, streamed: &[&Candidate]) -> usize {
        let saved: usize = streamed.iter().map(|matrix| streamable_bytes(&self.weights[matrix.tensor])).sum();
        let buffer = streamed.iter().map(|matrix| matrix.geometry.buffer_bytes).max().unwrap_or(0);
        let total = Weights::size(&self.weights);
        let columns: usize = streamed.iter().filter(|it| it.geometry.by_column).map(|it| it.geometry.units).sum();
        let cache = size(&one_layer(streamed)) + readers(total) * buffer + columns * COLUMN_TABLE_BYTES;
        (total - saved).saturating_add(cache)
    }
}

#[cfg(test)]
impl Split {
    /// Streams every matrix that only matmuls read, whatever its layer, with slots for so many `matrices` of each class.
    pub(crate) fn everything(graph: &Graph, source: &impl WeightSource, matrices: usize) -> Self {
        let (mut streamed, mut slots) = (Vec::new(), Counts::new());
        for node in graph.nodes() {
            let weight = match node.op {
                Op::Matmul(weight) | Op::ExpertMatmul(weight) => weight,
                Op::SparseMatmul(op) if matches!(graph.node(node.inputs[0]).op, Op::Prune(_)) => op.weight,
                _ => continue,
            };
            let (info, tensor) = (graph.weight(weight), weight.index());
            let geometry = Geometry::of(info);
            let most = slots.entry(geometry.slot_bytes).or_default();
            *most = (*most).max(matrices * geometry.units);
            streamed.push(Candidate { tensor, geometry, reader: source.stream(info).ok(), layer: 0 });
        }
        Self { weights: graph.weights().to_vec(), streamed, kept: Vec::new(), slots, strength: None }
    }
}

/// A scope up to the end of its first number.
fn layer_name(scope: &str) -> Option<&str> {
    let number = scope.find(|c: char| c.is_ascii_digit())?;
    Some(&scope[..number + scope[number..].bytes().take_while(u8::is_ascii_digit).count()])
}

fn count<'a>(matrices: impl IntoIterator<Item = &'a Candidate>) -> Counts {
    let mut counts = Counts::new();
    for Candidate { geometry, .. } in matrices {
        *counts.entry(geometry.slot_bytes).or_default() += geometry.units;
    }
    counts
}

/// The slots that can hold any one layer of `matrices`.
fn one_layer(matrices: &[&Candidate]) -> Counts {
    let mut by_layer: BTreeMap<usize, Vec<&Candidate>> = BTreeMap::new();
    matrices.iter().for_each(|&matrix| by_layer.entry(matrix.layer).or_default().push(matrix));
    let mut slots = Counts::new();
    for (class, units) in by_layer.into_values().flat_map(count) {
        let most = slots.entry(class).or_default();
        *most = units.max(*most);
    }
    slots
}

fn size(counts: &Counts) -> usize {
    counts.iter().map(|(bytes, count)| bytes * count).sum()
}
