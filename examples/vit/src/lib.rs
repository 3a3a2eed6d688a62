//! A Vision Transformer that classifies images, written on `corewise-graph` and `corewise-runtime` alone.
#![forbid(unsafe_code)]

mod image;
mod network;
mod settings;
mod tensors;

use std::path::Path;
use std::sync::Arc;

use corewise_exec::Executor;
use corewise_graph::DType;
use corewise_runtime::{Runtime, Sequence, Weights};
use corewise_weights::Checkpoint;

pub use image::Image;
use settings::Settings;
use tensors::Tensors;

/// Any failure, with its message.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What the model makes of one image.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// One for each of the [labels](Classifier::labels).
    pub logits: Vec<f32>,
    /// The class token's last state, which describes the image.
    pub embedding: Vec<f32>,
}

/// A loaded model.
#[derive(Debug)]
pub struct Classifier {
    settings: Settings,
    runtime: Runtime,
}

impl Classifier {
    /// Loads a folder of transformers' `ViTForImageClassification`, with its layers' matrices converted to `dtype`.
    pub fn load(folder: &Path, dtype: DType, executor: Arc<Executor>) -> Result<Self, Error> {
        if !dtype.can_encode() {
            return Err(format!("weights cannot be converted to {dtype}; use a type such as F16 or Q8_0").into());
        }
        let checkpoint = Checkpoint::open(folder)?;
        let settings = Settings::read(&checkpoint).map_err(|problem| format!("{}: {problem}", folder.display()))?;
        let graph = network::build(&settings, dtype)?;
        let weights = Weights::load(graph.weights(), &Tensors(&checkpoint), &executor)?;
        checkpoint.check_unchanged()?;
        Ok(Self { settings, runtime: Runtime::builder(Arc::new(graph), Arc::new(weights), executor).build()? })
    }

    /// The names of its classes.
    pub fn labels(&self) -> &[String] {
        &self.settings.labels
    }

    /// Resizes and normalises an image, and cuts it into the rows that [`classify`](Self::classify) takes: one of zeros
    /// in the class token's place, then one for each patch.
    pub fn patches(&self, image: &Image) -> Vec<f32> {
        let Settings { side, patch, mean, deviation, .. } = self.settings;
        let (pixels, mut rows) = (image.resized(side), vec![0.0; self.settings.patch_len()]);
        for corner in (0..side).step_by(patch).flat_map(|y| (0..side).step_by(patch).map(move |x| y * side + x)) {
            for (channel, line) in (0..3).flat_map(|channel| (0..patch).map(move |line| (channel, line))) {
                let pixels = pixels[corner + line * side..][..patch].iter();
                rows.extend(pixels.map(|pixel| (pixel[channel] - mean[channel]) / deviation[channel]));
            }
        }
        rows
    }

    /// Runs the [patches](Self::patches) of some images in one step. Each result is what that image would give alone.
    pub fn classify(&mut self, images: &[Vec<f32>]) -> Result<Vec<Prediction>, Error> {
        let rows = self.settings.rows();
        let sequences = images.iter().map(|patches| Sequence::of_rows(rows).input("patches", patches).first_output());
        self.runtime.step(&mut sequences.collect::<Vec<_>>())?;
        let (logits, embeddings) = (self.runtime.output("logits")?, self.runtime.output("embedding")?);
        let prediction = |row| Prediction { logits: logits.row(row).to_vec(), embedding: embeddings.row(row).to_vec() };
        Ok((0..images.len()).map(prediction).collect())
    }
}
