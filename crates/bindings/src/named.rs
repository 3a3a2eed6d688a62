//! Reads arguments that come as JSON values. Each refusal names the argument, and the place within it.

use std::fmt::Display;
use std::mem;
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::{Cause, Error, Result};

/// Options by name. Whoever reads them takes those that it knows, and then refuses the rest.
#[derive(Clone, Debug, Default)]
pub struct Named {
    values: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Named {
    /// Sets an option. Null stands for its default.
    pub fn set(&mut self, name: &str, value: Value) {
        self.values.insert(name.to_owned(), value);
    }

    /// Takes an option, if it was given.
    pub fn take<T: FromJson>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let value = self.values.remove(name).filter(|value| !value.is_null());
        value.map(|value| T::from_json(&value, &name)).transpose()
    }

    /// Takes an option that is a list, or one item by itself.
    pub fn take_list<T: FromJson>(&mut self, name: &'static str) -> Result<Vec<T>> {
        match self.take(name)? {
            Some(list @ Value::Array(_)) => Vec::from_json(&list, &name),
            one => one.iter().map(|one| T::from_json(one, &name)).collect(),
        }
    }

    /// Takes an option, and if it was given, passes it to a method of `builder`.
    pub fn apply<B, T: FromJson>(&mut self, name: &'static str, builder: B, set: impl Fn(B, T) -> B) -> Result<B> {
        Ok(self.take(name)?.into_iter().fold(builder, set))
    }

    /// Refuses any option that has a value, and has not been taken.
    pub fn finish(&mut self) -> Result<()> {
        let Some((name, _)) = self.values.iter().find(|(_, value)| !value.is_null()) else { return Ok(()) };
        let mut known = mem::take(&mut self.known);
        known.sort_unstable();
        Err(Error::new(Cause::Type, format_args!("{name:?} is no option here; those are {}", known.join(", "))))
    }
}

/// A type that an argument may have.
pub trait FromJson: Sized {
    /// Reads the argument called `name`.
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self>;
}

pub(crate) fn wrong_type(name: &dyn Display, expected: &str, value: &Value) -> Error {
    let found = match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a float",
        Value::Number(_) => "an integer",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    };
    Error::new(Cause::Type, format_args!("{name} must be {expected}, not {found}"))
}

impl FromJson for Value {
    fn from_json(value: &Value, _: &dyn Display) -> Result<Self> {
        Ok(value.clone())
    }
}

impl FromJson for bool {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        value.as_bool().ok_or_else(|| wrong_type(name, "a boolean", value))
    }
}

impl FromJson for f32 {
    /// A number beyond the range of `f32` is an infinity, which JSON has no other way to write.
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        value.as_f64().map(|number| number as f32).ok_or_else(|| wrong_type(name, "a number", value))
    }
}

macro_rules! unsigned {
    ($($type:ty),*) => {$(
        impl FromJson for $type {
            fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
                let integer = value.as_number().and_then(|number| number.as_i128());
                let integer = integer.ok_or_else(|| wrong_type(name, "an integer", value))?;
                integer.try_into().map_err(|_| {
                    Error::new(Cause::Value, format_args!("{name} is {integer}, but must be from 0 to {}", Self::MAX))
                })
            }
        }
    )*};
}
unsigned!(u32, u64, usize);

impl FromJson for String {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        value.as_str().map(String::from).ok_or_else(|| wrong_type(name, "a string", value))
    }
}

impl FromJson for Map<String, Value> {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        value.as_object().cloned().ok_or_else(|| wrong_type(name, "a mapping", value))
    }
}

impl<T: FromJson> FromJson for Vec<T> {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        let items = value.as_array().ok_or_else(|| wrong_type(name, "a list", value))?;
        items.iter().enumerate().map(|(index, item)| T::from_json(item, &format_args!("{name}[{index}]"))).collect()
    }
}

/// A value that is given by its name, such as `Q8_0`.
#[derive(Clone, Copy, Debug)]
pub struct Parsed<T>(pub T);

impl<T: FromStr<Err: Display>> FromJson for Parsed<T> {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        let parsed = String::from_json(value, name)?.parse();
        parsed.map(Self).map_err(|error| Error::new(Cause::Value, format_args!("{name}: {error}")))
    }
}
