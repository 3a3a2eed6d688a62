//! Limits on what a checkpoint may declare, set well above what published models need.
//!
//! Each is checked before anything of the declared size is allocated.

/// Bytes in a GGUF or safetensors header, a pickle, or a model folder's file other than its weights.
pub(crate) const HEADER_BYTES: usize = 64 << 20;
/// Metadata keys in a GGUF file; also the number of arrays nested in other arrays.
pub(crate) const KEYS: usize = 1 << 16;
/// Levels of arrays in a GGUF value.
pub(crate) const ARRAY_DEPTH: usize = 4;
/// Commas and opening brackets in a JSON file, which bound the number of its values.
pub(crate) const JSON_VALUES: usize = 1 << 21;
/// Tensors in a checkpoint.
pub(crate) const TENSORS: usize = 1 << 18;
/// Dimensions of a tensor.
pub(crate) const RANK: usize = 8;
/// Bytes in a tensor's name or a metadata key.
pub(crate) const NAME_BYTES: usize = 1024;
/// Files that a checkpoint is split into.
pub(crate) const PARTS: usize = 1024;
/// Instructions in the pickle of one PyTorch file. A tensor takes about 35.
pub(crate) const PICKLE_STEPS: usize = 1 << 20;
/// Bytes in the directory and the file headers of one PyTorch file.
pub(crate) const ZIP_DIRECTORY_BYTES: usize = 8 << 20;
