//! What `config.json` and `preprocessor_config.json` say. A setting that the equations do not cover is refused.

use corewise_weights::Checkpoint;
use serde_json::{Value, json};

use crate::Error;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) layers: usize,
    pub(crate) hidden: usize,
    pub(crate) heads: usize,
    pub(crate) ffn: usize,
    pub(crate) eps: f32,
    /// The pixels along an image, and along a patch.
    pub(crate) side: usize,
    pub(crate) patch: usize,
    /// By channel, of pixels from 0 to 1.
    pub(crate) mean: [f32; 3],
    pub(crate) deviation: [f32; 3],
    pub(crate) labels: Vec<String>,
}

impl Settings {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self, Error> {
        let config = checkpoint.config().ok_or("it is not a folder with a config.json")?;
        let images = &checkpoint.read_json("preprocessor_config.json")?.unwrap_or_default();
        for (file, key, only) in [
            (config, "model_type", json!("vit")),
            (config, "hidden_act", json!("gelu")),
            (config, "qkv_bias", json!(true)),
            (config, "num_channels", json!(3)),
            (images, "do_normalize", json!(true)),
            (images, "do_rescale", json!(true)),
            (images, "rescale_factor", json!(1.0 / 255.0)),
            (images, "resample", json!(2)),
        ] {
            if !file[key].is_null() && file[key] != only {
                return Err(format!("`{key}` is {}, but only {only} is supported", file[key]).into());
            }
        }
        let size = |key: &str, most: u64| {
            let size = config[key].as_u64().filter(|size| (1..=most).contains(size)).map(|size| size as usize);
            size.ok_or_else(|| format!("`{key}` is {}, but must be an integer from 1 to {most}", config[key]))
        };
        let (side, patch) = (size("image_size", 4096)?, size("patch_size", 4096)?);
        if side % patch != 0 {
            return Err(format!("`image_size` is {side}, which is not whole patches of {patch}").into());
        }
        let names = &config["id2label"];
        let labels = (0..names.as_object().map_or(1, |names| names.len())).map(|id| names[id.to_string()].as_str());
        let labels = labels.map(|name| name.map(String::from).ok_or("`id2label` must name each id from 0 on"));
        let eps = &config["layer_norm_eps"];
        Ok(Self {
            layers: size("num_hidden_layers", 1 << 10)?,
            hidden: size("hidden_size", 1 << 20)?,
            heads: size("num_attention_heads", 1 << 10)?,
            ffn: size("intermediate_size", 1 << 20)?,
            eps: eps.as_f64().ok_or_else(|| format!("`layer_norm_eps` is {eps}, but must be a number"))? as f32,
            side,
            patch,
            mean: by_channel(images, "image_mean")?,
            deviation: by_channel(images, "image_std")?,
            labels: labels.collect::<Result<_, _>>()?,
        })
    }

    /// The class token and the patches.
    pub(crate) fn rows(&self) -> usize {
        1 + (self.side / self.patch).pow(2)
    }

    pub(crate) fn patch_len(&self) -> usize {
        3 * self.patch * self.patch
    }
}

fn by_channel(images: &Value, key: &str) -> Result<[f32; 3], String> {
    let parse = |value: &Value| serde_json::from_value(value.clone());
    images.get(key).map_or(Ok([0.5; 3]), parse).map_err(|_| format!("`{key}` must be a list of three numbers"))
}
