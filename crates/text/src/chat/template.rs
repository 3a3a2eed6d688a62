//! Renders a model's Jinja template with transformers' settings, within limits on steps, depth, memory and output.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use minijinja::machinery::{self, Vm};
use minijinja::{AutoEscape, Environment, ErrorKind, Value, context};

use super::budget::{Budget, MAX_OUTPUT};
use super::guard;
use super::python::{self, Raised};
use crate::Error;
use crate::answer::Syntax;

/// The fuel that any conversation gets, in template instructions.
const BASE_FUEL: u64 = 2_000_000;
/// Published templates take some hundreds of instructions for a message, but some look ahead from each one.
const FUEL_PER_MESSAGE: u64 = 30_000;
const MAX_DEPTH: usize = 100;
const NAME: &str = "chat_template";

/// A model's templates. They are compiled on use, which is quick, so that a faulty one spoils only chat.
#[derive(Default)]
pub(crate) struct Templates {
    pub(crate) default: Option<String>,
    /// Preferred when a conversation has tools.
    pub(crate) tool_use: Option<String>,
    /// `bos_token` and its like.
    pub(crate) tokens: BTreeMap<String, String>,
    /// What they show of the model's calls and thoughts, once that has been asked.
    pub(crate) syntax: OnceLock<Syntax>,
}

impl Templates {
    fn source(&self, with_tools: bool) -> Option<&str> {
        self.tool_use.as_deref().filter(|_| with_tools).or(self.default.as_deref())
    }

    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.source(true).is_some_and(|source| source.contains(text))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.default.iter().chain(&self.tool_use).try_for_each(|source| {
            let (source, environment) = (translate(source)?, environment());
            environment.template_from_named_str(NAME, &source).map(drop).map_err(explain)
        })
    }

    pub(crate) fn supports_tools(&self) -> Result<bool, Error> {
        let Some(source) = self.source(true) else { return Ok(false) };
        // minijinja's analysis takes `set tools = tools | default([])` for a declaration, and misses that it reads.
        let source = translate(source)?.replace("set tools = tools", "set _ = tools");
        let environment = environment();
        let template = environment.template_from_named_str(NAME, &source).map_err(explain)?;
        Ok(template.undeclared_variables(false).contains("tools"))
    }

    pub(crate) fn render(&self, variables: &serde_json::Value) -> Result<String, Error> {
        let with_tools = !variables["tools"].is_null();
        let source = translate(self.source(with_tools).ok_or(Error::NoChatTemplate)?)?;
        let mut environment = environment();
        let messages = variables["messages"].as_array().map_or(0, Vec::len);
        environment.set_fuel(Some(BASE_FUEL + messages as u64 * FUEL_PER_MESSAGE));
        guard::install(&mut environment, Budget::new(variables.to_string().len(), messages));
        let template = environment.template_from_named_str(NAME, &source).map_err(explain)?;
        if with_tools && !self.supports_tools()? {
            return Err(Error::ToolsUnsupported);
        }
        let context = context! { ..Value::from_serialize(variables), ..Value::from_serialize(&self.tokens) };
        let compiled = machinery::get_compiled_template(&template);
        let program = guard::instrument(&compiled.instructions).map_err(explain)?;
        let blocks = compiled.blocks.iter().map(|(&name, block)| guard::instrument(block).map(|block| (name, block)));
        let blocks = blocks.collect::<Result<_, _>>().map_err(explain)?;
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        Vm::new(&environment).eval(&program, context, &blocks, &mut output, AutoEscape::None).map_err(explain)?;
        Ok(text)
    }
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_recursion_limit(MAX_DEPTH);
    python::install(&mut environment);
    environment
}

/// Reads line ends as Jinja does, and turns transformers' `generation` block, which only marks text, into a scope.
fn translate(source: &str) -> Result<String, Error> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tags = source.split_inclusive("%}").map(|part| {
        let body = part.rsplit_once("{%").map_or("", |(_, body)| body);
        match body.trim_matches(|c: char| c.is_whitespace() || "-+%}".contains(c)) {
            "generation" | "endgeneration" => {
                [&part[..part.len() - body.len()], &body.replace("generation", "with")].concat()
            }
            _ => part.to_owned(),
        }
    });
    guard::prepare(&tags.collect::<String>()).map_err(explain)
}

fn explain(error: minijinja::Error) -> Error {
    let first: &dyn std::error::Error = &error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    if let Some(Raised(message)) = causes.find_map(|cause| cause.downcast_ref()) {
        return Error::ChatRefused(message.clone());
    }
    Error::Template(match error.kind() {
        ErrorKind::OutOfFuel => "it ran past the limit on steps".to_owned(),
        ErrorKind::WriteFailure => format!("its output passed the limit of {} MiB", MAX_OUTPUT >> 20),
        _ => error.to_string(),
    })
}
