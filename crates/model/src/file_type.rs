//! llama.cpp's file types, and the type that each gives to a matrix.

use std::fmt;
use std::str::FromStr;

use corewise_graph::DType;

use crate::error::Error;

macro_rules! file_types {
    ($($name:ident = $id:literal, $base:ident;)*) => {
        /// A mix of tensor types, named as llama.cpp names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(non_camel_case_types)]
        pub enum FileType {
            $(#[doc = concat!("Most matrices in ", stringify!($base), ".")] $name,)*
        }

        impl FileType {
            /// All of them, from the largest to the smallest.
            pub const ALL: &[FileType] = &[$(FileType::$name),*];
        }

        /// The name, the value of `general.file_type`, and the type of most matrices.
        const TABLE: &[(&str, u32, DType)] = &[$((stringify!($name), $id, DType::$base)),*];
    };
}

file_types! {
    F32 = 0, F32;
    F16 = 1, F16;
    Q8_0 = 7, Q8_0;
    Q6_K = 18, Q6_K;
    Q5_K_M = 17, Q5_K;
    Q5_K_S = 16, Q5_K;
    Q5_0 = 8, Q5_0;
    Q4_K_M = 15, Q4_K;
    Q4_K_S = 14, Q4_K;
    Q4_0 = 2, Q4_0;
    Q3_K_L = 13, Q3_K;
    Q3_K_M = 12, Q3_K;
    Q3_K_S = 11, Q3_K;
    Q2_K = 10, Q2_K;
}

/// What a matrix does. Mixes give more bits to some roles.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Role {
    /// The projection to logits, even if it also serves as the embeddings.
    Logits,
    /// The values of attention, whose heads each serve `group` query heads.
    Values {
        /// The query heads for each key/value head.
        group: usize,
    },
    /// The keys of attention.
    Keys,
    /// The projection after attention.
    AttentionOutput,
    /// The last matrix of a feed-forward network.
    FeedForwardOutput,
    /// Too small to be worth quantising: a table of positions, a classifier, or a router.
    Kept,
    /// Left in the type that it is stored in, as llama.cpp leaves it.
    Unconverted,
    /// Embeddings that are read a row at a time from the file. Only an export converts them.
    Table,
    /// Any other, which gets the mix's usual type.
    Other,
}

/// A layer's place in its stack.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Depth {
    pub(crate) layer: usize,
    pub(crate) layers: usize,
    /// The experts of each mixture in the model, if it has any.
    pub(crate) experts: usize,
}

/// A matrix whose rows are not whole blocks of the type that its mix calls for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The matrix.
    pub tensor: String,
    /// The length of its rows.
    pub width: usize,
    /// The type that the mix calls for.
    pub wanted: DType,
    /// The type that it gets.
    pub used: DType,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tensor, width, wanted, used } = self;
        write!(f, "{tensor}: {used} in place of {wanted}, as {width} is not a multiple of {}", wanted.block_len())
    }
}

impl FileType {
    /// Its name, such as `Q4_K_M`.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub(crate) fn gguf_id(self) -> u32 {
        TABLE[self as usize].1
    }

    pub(crate) fn is_quantized(self) -> bool {
        TABLE[self as usize].2.block_len() > 1
    }

    /// The type for a matrix whose rows are whole blocks of any type.
    pub(crate) fn wanted(self, role: Role, Depth { layer, layers, experts }: Depth) -> DType {
        use DType::{Q3_K, Q4_K, Q5_K, Q6_K};
        // The first and last eighths of the layers, and every third one between.
        let is_favoured = layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
        let base = TABLE[self as usize].2;
        let dtype = match (role, self) {
            (Role::Kept, _) => DType::F32,
            (_, Self::F32 | Self::F16 | Self::Q8_0) => base,
            (Role::Logits, _) => Q6_K,
            // Beside Mixtral's experts attention is small, so it gets more bits. llama.cpp knows it by their number.
            (Role::Keys | Role::Values { .. }, _) if experts == 8 => DType::Q8_0,
            (Role::AttentionOutput, Self::Q3_K_L) if experts == 8 => base,
            (Role::AttentionOutput, _) if experts == 8 && matches!(base, DType::Q2_K | Q3_K | Q4_K) => Q5_K,
            (Role::Values { group: 4.. }, Self::Q2_K) => Q4_K,
            (Role::Values { .. }, Self::Q3_K_M) if layer < 2 => Q5_K,
            (Role::Values { .. }, Self::Q4_K_S) if layer < 4 => Q5_K,
            (Role::FeedForwardOutput, Self::Q3_K_M) if layer < layers / 16 => Q5_K,
            (Role::FeedForwardOutput, Self::Q4_K_S) if layer < layers / 8 => Q5_K,
            (Role::Values { .. } | Role::FeedForwardOutput, Self::Q4_K_M | Self::Q5_K_M) if is_favoured => Q6_K,
            (Role::Other | Role::Keys | Role::Table | Role::Unconverted, _) => base,
            (_, Self::Q2_K) => Q3_K,
            (_, Self::Q3_K_M) => Q4_K,
            (_, Self::Q3_K_L) => Q5_K,
            _ => base,
        };
        // In the 70B models the values are so small a part that more bits cost next to nothing.
        let is_70b = layers == 80 && matches!(role, Role::Values { group: 2.. });
        if is_70b && matches!(dtype, Q3_K | Q4_K) { Q5_K } else { dtype }
    }
}

/// `wanted`, or the nearest type whose blocks fill rows of `width`.
pub(crate) fn fitting(wanted: DType, width: usize) -> DType {
    let smaller_blocks = match wanted {
        DType::Q2_K | DType::Q3_K => DType::Q4_0,
        DType::Q4_K => DType::Q5_0,
        DType::Q5_K => DType::Q5_1,
        _ => DType::Q8_0,
    };
    [wanted, smaller_blocks].into_iter().find(|dtype| width.is_multiple_of(dtype.block_len())).unwrap_or(DType::F16)
}

/// In any case of letters. As in llama.cpp, `Q3_K`, `Q4_K` and `Q5_K` stand for their `_M` mixes.
impl FromStr for FileType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let upper = name.to_ascii_uppercase();
        let is_named = |known: &Self| known.name() == upper || known.name().strip_suffix("_M") == Some(&upper);
        Self::ALL.iter().copied().find(is_named).ok_or_else(|| Error::UnknownFileType(name.to_owned()))
    }
}

impl fmt::Display for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
