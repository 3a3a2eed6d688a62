//! The groups of options that several commands share. A flag has one name and one meaning everywhere.

mod approximations;
mod generation;
mod model;
mod speculation;
mod translation;

use corewise_engine::Bytes;
pub(crate) use generation::GenerationArgs;
pub(crate) use model::{CompileArgs, DEFAULT_MODEL, ModelArgs, SourceArgs, describe, report_fallbacks};
pub(crate) use speculation::SpeculationArgs;
pub(crate) use translation::TranslationArgs;

/// Parses a count that cannot be zero.
pub(crate) fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number, at least 1")
}

/// Units are binary. A bare number is refused, since other programs take it for bytes, MiB or GiB.
pub(crate) fn size(text: &str) -> Result<Bytes, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let names = |prefix: &&str| ["", "B", "IB"].iter().any(|suffix| unit == [prefix, *suffix].concat());
    let power = ["B", "K", "M", "G", "T"].iter().position(names);
    let number = number.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
    let bytes = number.zip(power).map(|(number, power)| Bytes((number * 1024f64.powi(power as i32)) as u64));
    bytes.ok_or("expected a size with its unit, as in 512M or 1.5G")
}
