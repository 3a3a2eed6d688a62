//! A graph's tensors, repacked for the kernels.
//!
//! Matrices are copied into one mapping of our own, because a file mapping neither has the kernels' layout nor
//! controls on which NUMA node its pages land. Each is placed as the tiles that read it are shared out. A table, of
//! which a step needs only a row for each token, stays with its source, as do matrices that are [streamed](crate::stream).

use std::collections::HashMap;
use std::error::Error as StdError;
use std::hash::BuildHasher;
use std::ops::Range;

use corewise_exec::{Executor, TaskGraph};
use corewise_graph::{Layout, WeightInfo};
use corewise_kernels::{ColumnLayout, Columns, PANEL_ROWS, Packed, Rows, ScatteredColumns};
use parking_lot::Mutex;

use crate::mapping::Mapping;
use crate::stream::{Split, Stream};
use crate::{Error, MatrixReader, Residency, Streaming};

/// About how many stored bytes are read at once, and so how many of the source's need be in memory for each worker.
const PIECE_BYTES: usize = 2 << 20;

pub(crate) const SHORT_READ: &str = "its source did not deliver the bytes that were asked for";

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

    /// A way to read a [table](Layout::Table) for as long as the weights live. By default there is none, and the table is
    /// copied into memory.
    fn open(&self, _table: &WeightInfo) -> Option<Box<dyn TableReader>> {
        None
    }

    /// A way to read a matrix again and again for as long as the weights live, or why there is none, as by default. It
    /// then stays in memory under any budget.
    fn stream(&self, _matrix: &WeightInfo) -> Result<Box<dyn MatrixReader>, Box<dyn StdError + Send + Sync>> {
        Err("its source can be read only once".into())
    }

    /// Puts the `columns` of a matrix that is held [by column](Layout::Columns) out of memory, and gives a way to read them
    /// for as long as the weights live. A matrix is stored by row, so this is how its columns are streamed. By default it
    /// fails, and so does loading under a budget that cannot hold them.
    fn spill(&self, _columns: &[u8]) -> Result<Box<dyn MatrixReader>, Box<dyn StdError + Send + Sync>> {
        Err("its source has nowhere to put the columns that do not fit".into())
    }
}

/// The stored bytes of a [table](Layout::Table).
pub trait TableReader: Send + Sync {
    /// Fills `out` with the tensor's bytes from `offset` on, which are whole rows. Steps call this on their workers, so it
    /// should not allocate. An error fails the step.
    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Box<dyn StdError + Send + Sync>>;
}

impl std::fmt::Debug for dyn TableReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TableReader")
    }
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
    Matrix {
        rows: usize,
        bytes: Range<usize>,
    },
    /// A matrix by column. If the columns are streamed, it has their number in the cache, and `bytes` are its scales alone.
    Columns {
        layout: ColumnLayout,
        bytes: Range<usize>,
        streamed: Option<usize>,
    },
    /// A vector, or a filter with a row for each tap.
    Floats(Vec<f32>),
    Table(Box<dyn TableReader>),
    /// By its number in the cache.
    Streamed(usize),
}

impl Data {
    fn streamed(&self) -> Option<usize> {
        match *self {
            Data::Streamed(matrix) => Some(matrix),
            Data::Columns { streamed, .. } => streamed,
            Data::Matrix { .. } | Data::Floats(_) | Data::Table(_) => None,
        }
    }
}

/// Tensors in the kernels' layout. They never change, so any number of runtimes can share them.
#[derive(Debug)]
pub struct Weights {
    memory: Mapping,
    tensors: Vec<(WeightInfo, Data)>,
    pub(crate) stream: Option<Stream>,
}

/// Some whole panels of one matrix, or all of one that is held by column.
struct Piece {
    tensor: usize,
    stored: Range<usize>,
    packed: Range<usize>,
}

impl Weights {
    /// The memory that [`load`](Self::load) takes for these tensors, from a source that [opens](WeightSource::open)
    /// their tables.
    pub fn size(weights: &[WeightInfo]) -> usize {
        let held = weights.iter().filter(|info| info.layout != Layout::Table);
        held.map(held_bytes).fold(0, usize::saturating_add)
    }

    /// Reads and repacks `weights` on the executor's workers. The source is not needed afterwards.
    pub fn load(weights: &[WeightInfo], source: &impl WeightSource, executor: &Executor) -> Result<Self, Error> {
        Self::load_resident(weights, &HashMap::new(), source, executor)
    }

    /// As [`load`](Self::load), in at most `budget` bytes. If the weights take more, some are streamed: threads of their
    /// own read them into a cache as steps need them, and a step fails if a read does. Results have the same bits.
    pub fn load_within(
        residency: Residency,
        budget: usize,
        source: &impl WeightSource,
        executor: &Executor,
    ) -> Result<Self, Error> {
        Self::load_split(residency.split(budget)?, source, executor)
    }

    pub(crate) fn load_split(mut split: Split, source: &impl WeightSource, executor: &Executor) -> Result<Self, Error> {
        let streamed: HashMap<usize, usize> = split.streamed().zip(0..).collect();
        let mut this = Self::load_resident(&split.weights, &streamed, source, executor)?;
        if !streamed.is_empty() {
            split.spill(|tensor| this.spill(tensor, source))?;
            let saved: usize = split.streamed().map(|tensor| streamable_bytes(&split.weights[tensor])).sum();
            let resident = Self::size(&split.weights) - saved;
            this.stream = Some(Stream::start(split, resident, executor)?);
        }
        Ok(this)
    }

    /// How they are held and how often they have been read, if some are streamed.
    pub fn streaming(&self) -> Option<Streaming> {
        self.stream.as_ref().map(Stream::stats)
    }

    /// Loads all but the `streamed` ones, whose numbers in the cache it has by their places in `weights`.
    fn load_resident(
        weights: &[WeightInfo],
        streamed: &HashMap<usize, usize>,
        source: &impl WeightSource,
        executor: &Executor,
    ) -> Result<Self, Error> {
        let mut tensors = Vec::with_capacity(weights.len());
        let mut end = 0usize;
        for (tensor, info) in weights.iter().enumerate() {
            let rows = info.rows.unwrap_or(1);
            let data = match info.layout {
                Layout::Columns => {
                    let layout = info.column_layout().ok_or_else(|| problem(info, "its type has no columns"))?;
                    let (start, streamed) = (end, streamed.get(&tensor).copied());
                    end = end.saturating_add(if streamed.is_some() { layout.scale_bytes() } else { layout.bytes() });
                    Data::Columns { layout, bytes: start..end, streamed }
                }
                _ if streamed.contains_key(&tensor) => Data::Streamed(streamed[&tensor]),
                Layout::Packed | Layout::Experts(_) | Layout::Table => {
                    match (info.layout == Layout::Table).then(|| source.open(info)).flatten() {
                        Some(reader) => Data::Table(reader),
                        None => {
                            let start = end;
                            end = end.saturating_add(held_bytes(info));
                            Data::Matrix {
                                rows,
                                bytes: start..start.saturating_add(Packed::size(info.dtype, rows, info.cols)),
                            }
                        }
                    }
                }
                Layout::Vector => Data::Floats(decode(source, info)?),
                Layout::Filter => {
                    let by_channel = decode(source, info)?;
                    let by_tap = (0..info.cols).flat_map(|tap| by_channel[tap..].iter().step_by(info.cols));
                    Data::Floats(by_tap.copied().collect())
                }
            };
            tensors.push((info.clone(), data));
        }
        let this = Self { memory: Mapping::with_huge_pages("the weights", end)?, tensors, stream: None };
        this.pack(source, executor)?;
        Ok(this)
    }

    fn pack(&self, source: &impl WeightSource, executor: &Executor) -> Result<(), Error> {
        let mut pieces = Vec::new();
        let mut tasks = TaskGraph::builder();
        for (tensor, (info, data)) in self.tensors.iter().enumerate() {
            if let Data::Columns { bytes, streamed, .. } = data {
                // Which worker meets a column depends on the size of the step.
                executor.interleave(self.memory.span(bytes.start, bytes.len()));
                if streamed.is_none() {
                    pieces.push(Piece { tensor, stored: 0..info.bytes(), packed: bytes.clone() });
                    tasks.task(0, bytes.len() as u64);
                }
            }
            let Data::Matrix { rows, bytes } = data else { continue };
            // Any worker may meet any expert.
            match info.layout {
                Layout::Experts(_) => executor.interleave(self.memory.span(bytes.start, bytes.len())),
                _ => executor.distribute(self.memory.span(bytes.start, bytes.len())),
            }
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
            let packed = match info.column_layout() {
                Some(layout) => pack_columns(source, info, layout, out),
                None => {
                    read(source, info, stored.clone(), |stored| _ = Packed::pack(info.dtype, info.cols, stored, out))
                }
            };
            if let Err(error) = packed {
                failure.lock().get_or_insert(error);
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Converts a matrix whose columns are streamed. It keeps the scales, and hands the columns to `source`.
    fn spill(&mut self, tensor: usize, source: &impl WeightSource) -> Result<Box<dyn MatrixReader>, Error> {
        let (info, Data::Columns { layout, bytes, .. }) = &self.tensors[tensor] else {
            unreachable!("it is by column")
        };
        let whole = Mapping::with_huge_pages("converting a matrix", layout.bytes())?;
        // SAFETY: nothing else refers to the new mapping, nor to the scales while `self` is borrowed exclusively.
        let (packed, scales) =
            unsafe { (&mut *whole.span(0, whole.len()), &mut *self.memory.span(bytes.start, bytes.len())) };
        pack_columns(source, info, *layout, packed)?;
        scales.copy_from_slice(&packed[..bytes.len()]);
        source.spill(&packed[bytes.len()..]).map_err(|why| problem(info, &why.to_string()))
    }

    /// Each tensor's bytes as they are held, for a fingerprint. The layout depends on the version of the kernels. Tables
    /// that are not held are left to [`read_tables`](Self::read_tables), and streamed matrices to
    /// [`read_contents`](Self::read_contents).
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.tensors.iter().filter_map(|(_, data)| self.held(data))
    }

    /// Calls `consume`, piece by piece, with the bytes that [`contents`](Self::contents) would have if nothing were
    /// streamed.
    pub fn read_contents(&self, consume: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        for (_, data) in &self.tensors {
            self.held(data).into_iter().for_each(&mut *consume);
            if let (Some(matrix), Some(stream)) = (data.streamed(), &self.stream) {
                stream.read_whole(matrix, consume)?;
            }
        }
        Ok(())
    }

    fn held<'a>(&'a self, data: &'a Data) -> Option<&'a [u8]> {
        match data {
            Data::Matrix { bytes, .. } | Data::Columns { bytes, .. } => {
                // SAFETY: nothing writes the memory once `load` has returned.
                Some(unsafe { &*self.memory.span(bytes.start, bytes.len()) })
            }
            Data::Floats(floats) => Some(bytemuck::cast_slice(floats)),
            Data::Table(_) | Data::Streamed(_) => None,
        }
    }

    /// Calls `consume` with the bytes of the tables that stay with their source, piece by piece.
    pub fn read_tables(&self, consume: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        for (info, data) in &self.tensors {
            let Data::Table(reader) = data else { continue };
            let mut buffer = vec![0; PIECE_BYTES.next_multiple_of(info.row_bytes())];
            for offset in (0..info.bytes()).step_by(buffer.len()) {
                let len = buffer.len().min(info.bytes() - offset);
                reader.read_at(offset, &mut buffer[..len]).map_err(|why| problem(info, &why.to_string()))?;
                consume(&buffer[..len]);
            }
        }
        Ok(())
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

    /// Its number in the cache, if it is streamed.
    pub(crate) fn streamed(&self, index: usize) -> Option<usize> {
        self.tensors[index].1.streamed()
    }

    /// Some `rows` of a matrix, streamed or not. They are of one expert, if it has experts.
    ///
    /// # Safety
    /// If it is streamed, the cache holds them for as long as the result is used.
    pub(crate) unsafe fn rows(&self, index: usize, rows: Range<usize>) -> Packed<'_> {
        match (self.streamed(index), &self.stream) {
            // SAFETY: the caller's promise is the same.
            (Some(matrix), Some(stream)) => unsafe { stream.rows(matrix, rows) },
            _ => self.matrix(index).slice(rows),
        }
    }

    /// A matrix that is not streamed.
    pub(crate) fn matrix(&self, index: usize) -> Packed<'_> {
        let (info, Data::Matrix { rows, bytes }) = &self.tensors[index] else { unreachable!("the builder checked") };
        // SAFETY: nothing writes the memory once `load` has returned.
        Packed::new(info.dtype, *rows, info.cols, unsafe { &*self.memory.span(bytes.start, bytes.len()) })
    }

    /// A matrix that is held by column. If its columns are streamed, `cached` has them.
    pub(crate) fn columns<'a>(&'a self, index: usize, cached: Option<&'a dyn ScatteredColumns>) -> Columns<'a> {
        let (_, data @ Data::Columns { layout, .. }) = &self.tensors[index] else {
            unreachable!("the builder checked")
        };
        let held = self.held(data).unwrap_or_default();
        cached.map_or_else(|| Columns::new(*layout, held), |cached| Columns::scattered(*layout, held, cached))
    }

    /// Where some rows of a matrix lie, if they are always in memory.
    pub(crate) fn resident_rows(&self, index: usize, rows: Range<usize>) -> Option<*const [u8]> {
        matches!(self.tensors[index].1, Data::Matrix { .. })
            .then(|| std::ptr::from_ref(self.matrix(index).slice(rows).bytes()))
    }

    pub(crate) fn vector(&self, index: usize) -> &[f32] {
        let (_, Data::Floats(vector)) = &self.tensors[index] else { unreachable!("the builder checked") };
        vector
    }

    /// A row for each tap.
    pub(crate) fn filter(&self, index: usize) -> Rows<'_, f32> {
        let floats = self.vector(index);
        Rows::new(floats, floats.len() / self.tensors[index].0.cols)
    }

    /// One row of a matrix or a table. For a table, `stored` has room for the row's bytes.
    pub(crate) fn decode_row(&self, index: usize, row: usize, stored: &mut [u8], out: &mut [f32]) -> Result<(), Error> {
        if let (info, Data::Table(reader)) = &self.tensors[index] {
            let stored = &mut stored[..info.row_bytes()];
            reader.read_at(row * stored.len(), stored).map_err(|why| problem(info, &why.to_string()))?;
            info.dtype.decode(stored, out);
        } else {
            self.matrix(index).decode_row(row, out);
        }
        Ok(())
    }
}

/// Matrices start on cache lines.
pub(crate) fn held_bytes(info: &WeightInfo) -> usize {
    let rows = info.rows.unwrap_or(1);
    match info.layout {
        Layout::Packed | Layout::Experts(_) | Layout::Table => {
            Packed::size(info.dtype, rows, info.cols).next_multiple_of(64)
        }
        Layout::Columns => info.column_layout().map_or(0, |layout| layout.bytes()),
        Layout::Vector | Layout::Filter => rows * info.cols * size_of::<f32>(),
    }
}

/// What streaming a matrix saves of [`held_bytes`]. The scales of one that is held by column stay.
pub(crate) fn streamable_bytes(info: &WeightInfo) -> usize {
    held_bytes(info) - info.column_layout().map_or(0, |layout| layout.scale_bytes())
}

/// Reads a matrix piece by piece, and converts it in `out`, which starts as zeros.
fn pack_columns(
    source: &impl WeightSource,
    info: &WeightInfo,
    layout: ColumnLayout,
    out: &mut [u8],
) -> Result<(), Error> {
    (0..layout.rows()).step_by(ColumnLayout::PIECE_ROWS).try_for_each(|first| {
        let end = layout.rows().min(first + ColumnLayout::PIECE_ROWS);
        read(source, info, first * info.row_bytes()..end * info.row_bytes(), |stored| layout.pack(first, stored, out))
    })
}

/// All the values of a small tensor.
fn decode(source: &impl WeightSource, info: &WeightInfo) -> Result<Vec<f32>, Error> {
    let mut values = vec![0.0; info.rows.unwrap_or(1) * info.cols];
    read(source, info, 0..info.bytes(), |stored| info.dtype.decode(stored, &mut values))?;
    Ok(values)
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
    if delivered { Ok(()) } else { Err(problem(info, SHORT_READ)) }
}

pub(crate) fn problem(info: &WeightInfo, problem: &str) -> Error {
    Error::Weight { name: info.name.clone(), problem: problem.to_owned() }
}
