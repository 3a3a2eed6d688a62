//! What is known of a model's weights beside their shapes: the recipe for each, and why it has its type.

use std::collections::HashMap;

use corewise_graph::DType;
use corewise_weights::Checkpoint;

use crate::error::{Error, Result};
use crate::file_type::{self, Depth, Fallback, FileType, Role};
use crate::recipe::Recipe;

#[derive(Debug)]
pub(crate) struct Inventory {
    /// `None` keeps the checkpoint's types.
    file_type: Option<FileType>,
    pub(crate) recipes: HashMap<String, Recipe>,
    pub(crate) fallbacks: Vec<Fallback>,
}

impl Inventory {
    pub(crate) fn new(file_type: Option<FileType>) -> Self {
        Self { file_type, recipes: HashMap::new(), fallbacks: Vec::new() }
    }

    /// The type for a matrix with rows of `width`. Call it before [`record`](Self::record).
    pub(crate) fn choose(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        name: &str,
        stored: DType,
        width: usize,
        role: Role,
        depth: Depth,
    ) -> Result<DType> {
        let Some(file_type) = self.file_type else { return Ok(stored) };
        let wanted = file_type.wanted(role, depth);
        let used = file_type::fitting(wanted, width);
        if let Some(checkpoint) = checkpoint
            && stored.block_len() > 1
            && stored != used
            && file_type.is_quantized()
        {
            let (path, tensor) = (checkpoint.path().to_owned(), name.to_owned());
            return Err(Error::AlreadyQuantized { path, tensor, dtype: stored });
        }
        if used != wanted && !self.recipes.contains_key(name) {
            self.fallbacks.push(Fallback { tensor: name.to_owned(), width, wanted, used });
        }
        Ok(used)
    }

    pub(crate) fn vector_type(&self, stored: DType) -> DType {
        if self.file_type.is_some() { DType::F32 } else { stored }
    }

    pub(crate) fn record(&mut self, name: &str, recipe: Recipe) {
        self.recipes.insert(name.to_owned(), recipe);
    }
}
