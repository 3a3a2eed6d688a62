//! A graph's tensors, repacked for the kernels.
//!
//! Matrices are copied into one mapping of our own, because a file mapping neither has the kernels' layout nor
//! controls on which NUMA node its pages land. Each is placed as the tiles that read it are shared out.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::hash::BuildHasher;
use std::ops::Range;

use corewise_exec::{Executor, TaskGraph};
use corewise_graph::WeightInfo;
use corewise_kernels::{PANEL_ROWS, Packed};
use parking_lot::Mutex;

use crate::Error;
use crate::memory::Memory;

/// About how many stored bytes are read at once, and so how many of the source's need be in memory for each worker.
const PIECE_BYTES: usize = 2 << 20;

/// Where tensors' stored bytes come from.
pub trait WeightSource: Sync {
    /// Calls `consume` once with `bytes` of the tensor, which are whole rows, or says why it cannot. No byte is asked
    /// for twice, so a source may drop them afterwards. Worker threads call this at the same time.
    fn read(
        &self,
        weight: &WeightInfo,
        bytes: Range<usize>,
        consume: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Box<dyn StdError + Send + Sync>>;
}

/// Tensors' bytes by name.
impl<S: BuildHasher + Sync> WeightSource for HashMap<String, Vec<u8>, S> {
    fn read(
        &self,
        weight: &WeightInfo,
        bytes: Range<usize>,
        consume: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Box<dyn StdError + Send + Sync>> {
        let stored = self.get(&weight.name).ok_or("there is no such tensor")?;
        if stored.len() != weight.bytes() {
            return Err(format!("it has {} bytes, but its shape and type need {}", stored.len(), weight.bytes()).into());
        }
        consume(stored.get(bytes).ok_or("the bytes are outside the tensor")?);
        Ok(())
    }
}

#[derive(Debug)]
enum Data {
    Matrix { rows: usize, bytes: Range<usize> },
    Vector(Vec<f32>),
}

/// Tensors in the kernels' layout. They never change, so any number of runtimes can share them.
#[derive(Debug)]
pub struct Weights {
    memory: Memory,
    tensors: Vec<(WeightInfo, Data)>,
}

/// Some whole panels of one matrix.
struct Piece {
    tensor: usize,
    stored: Range<usize>,
    packed: Range<usize>,
}

impl Weights {
    /// The memory that [`load`](Self::load) takes for these tensors.
    pub fn size(weights: &[WeightInfo]) -> usize {
        weights.iter().map(held_bytes).fold(0, usize::saturating_add)
    }

    /// Reads and repacks `weights` on the executor's workers. The source is not needed afterwards.
    pub fn load(weights: &[WeightInfo], source: &impl WeightSource, executor: &Executor) -> Result<Self, Error> {
        let mut tensors = Vec::with_capacity(weights.len());
        let mut end = 0usize;
        for info in weights {
            let data = match info.rows {
                Some(rows) => {
                    let start = end;
                    end = end.saturating_add(held_bytes(info));
                    Data::Matrix { rows, bytes: start..start.saturating_add(Packed::size(info.dtype, rows, info.cols)) }
                }
                None => {
                    let mut vector = vec![0.0; info.cols];
                    read(source, info, 0..info.bytes(), |stored| info.dtype.decode(stored, &mut vector))?;
                    Data::Vector(vector)
                }
            };
            tensors.push((info.clone(), data));
        }
        let this = Self { memory: Memory::with_huge_pages("the weights", end)?, tensors };
        this.pack(source, executor)?;
        Ok(this)
    }

    fn pack(&self, source: &impl WeightSource, executor: &Executor) -> Result<(), Error> {
        let mut pieces = Vec::new();
        let mut tasks = TaskGraph::builder();
        for (tensor, (info, data)) in self.tensors.iter().enumerate() {
            let Data::Matrix { rows, bytes } = data else { continue };
            executor.distribute(self.memory.span(bytes.start, bytes.len()));
            let step = (PIECE_BYTES / info.row_bytes()).max(1).next_multiple_of(PANEL_ROWS);
            for first in (0..*rows).step_by(step) {
                let end = (first + step).min(*rows);
                let [from, to] = [first, end].map(|row| bytes.start + Packed::size(info.dtype, row, info.cols));
                pieces.push(Piece {
                    tensor,
                    stored: first * info.row_bytes()..end * info.row_bytes(),
                    packed: from..to,
                });
                tasks.task(0, (to - from) as u64);
            }
        }
        let failure = Mutex::new(None);
        let mut job = executor.prepare(tasks.build().expect("a graph without edges has no cycle"));
        executor.run(&mut job, &|task, _| {
            let Piece { tensor, stored, packed } = &pieces[task.index()];
            let info = &self.tensors[*tensor].0;
            // SAFETY: the pieces do not overlap, each task runs once, and nothing reads the memory before `load` ends.
            let out = unsafe { &mut *self.memory.span(packed.start, packed.len()) };
            let pack = |stored: &[u8]| _ = Packed::pack(info.dtype, info.cols, stored, out);
            if let Err(error) = read(source, info, stored.clone(), pack) {
                failure.lock().get_or_insert(error);
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Each tensor's bytes as they are held, for a fingerprint. The layout depends on the version of the kernels.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.tensors.iter().map(|(_, data)| match data {
            // SAFETY: nothing writes the memory once `load` has returned.
            Data::Matrix { bytes, .. } => unsafe { &*self.memory.span(bytes.start, bytes.len()) },
            Data::Vector(vector) => bytemuck::cast_slice(vector),
        })
    }

    /// For each of `wanted`, its index here.
    pub(crate) fn find(&self, wanted: &[WeightInfo]) -> Result<Vec<usize>, Error> {
        let by_name: HashMap<&str, usize> =
            self.tensors.iter().enumerate().map(|(index, (info, _))| (info.name.as_str(), index)).collect();
        let find = |info: &WeightInfo| match by_name.get(info.name.as_str()) {
            Some(&index) if self.tensors[index].0 == *info => Ok(index),
            Some(_) => Err(problem(info, "it was loaded with another shape or type than the graph's")),
            None => Err(problem(info, "the graph needs it, but it was not loaded")),
        };
        wanted.iter().map(find).collect()
    }

    pub(crate) fn matrix(&self, index: usize) -> Packed<'_> {
        let (info, Data::Matrix { rows, bytes }) = &self.tensors[index] else { unreachable!("the builder checked") };
        // SAFETY: nothing writes the memory once `load` has returned.
        Packed::new(info.dtype, *rows, info.cols, unsafe { &*self.memory.span(bytes.start, bytes.len()) })
    }

    pub(crate) fn vector(&self, index: usize) -> &[f32] {
        let (_, Data::Vector(vector)) = &self.tensors[index] else { unreachable!("the builder checked") };
        vector
    }
}

/// Matrices start on cache lines.
fn held_bytes(info: &WeightInfo) -> usize {
    match info.rows {
        Some(rows) => Packed::size(info.dtype, rows, info.cols).next_multiple_of(64),
        None => info.cols * size_of::<f32>(),
    }
}

/// Reads from a source that is not trusted to deliver what was asked for.
fn read(
    source: &impl WeightSource,
    info: &WeightInfo,
    bytes: Range<usize>,
    mut consume: impl FnMut(&[u8]),
) -> Result<(), Error> {
    let (len, mut delivered) = (bytes.len(), false);
    let mut checked = |stored: &[u8]| {
        delivered = stored.len() == len;
        if delivered {
            consume(stored);
        }
    };
    source.read(info, bytes, &mut checked).map_err(|why| problem(info, &why.to_string()))?;
    if delivered { Ok(()) } else { Err(problem(info, "its source did not deliver the bytes that were asked for")) }
}

fn problem(info: &WeightInfo, problem: &str) -> Error {
    Error::Weight { name: info.name.clone(), problem: problem.to_owned() }
}
