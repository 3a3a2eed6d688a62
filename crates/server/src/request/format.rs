//! The form that an answer must have, under the names that OpenAI, llama-server and vLLM give it.

use corewise_engine::Form;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::fields;
use crate::refusal::{Refusal, Result, require};

pub(super) struct Format {
    /// The field that asked for it.
    pub(super) param: &'static str,
    pub(super) form: Form,
}

#[derive(Deserialize)]
struct Fields {
    response_format: Option<ResponseFormat>,
    json_schema: Option<Value>,
    guided_json: Option<Value>,
    guided_regex: Option<String>,
    guided_choice: Option<Vec<String>>,
    structured_outputs: Option<StructuredOutputs>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text {},
    /// llama-server takes a schema here.
    JsonObject {
        schema: Option<Value>,
    },
    JsonSchema {
        json_schema: NamedSchema,
    },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Value,
}

#[derive(Default, Deserialize)]
struct StructuredOutputs {
    json: Option<Value>,
    regex: Option<String>,
    choice: Option<Vec<String>>,
    json_object: Option<bool>,
}

impl Format {
    /// Two fields may ask for the same form, but not for different ones.
    pub(super) fn read(object: &Value) -> Result<Option<Self>> {
        let given: Fields = fields(object)?;
        let (structured, any_object) = (given.structured_outputs.unwrap_or_default(), || json!({"type": "object"}));
        let response_format = given.response_format.and_then(|format| match format {
            ResponseFormat::Text {} => None,
            ResponseFormat::JsonObject { schema } => Some(schema.unwrap_or_else(any_object)),
            ResponseFormat::JsonSchema { json_schema } => Some(json_schema.schema),
        });
        let forms = [
            ("response_format", response_format.map(Form::Schema)),
            ("json_schema", given.json_schema.map(Form::Schema)),
            ("guided_json", given.guided_json.map(Form::Schema)),
            ("guided_regex", given.guided_regex.map(Form::Regex)),
            ("guided_choice", given.guided_choice.map(Form::Choice)),
            ("structured_outputs.json", structured.json.map(Form::Schema)),
            ("structured_outputs.regex", structured.regex.map(Form::Regex)),
            ("structured_outputs.choice", structured.choice.map(Form::Choice)),
            (
                "structured_outputs.json_object",
                structured.json_object.filter(|&on| on).map(|_| Form::Schema(any_object())),
            ),
        ];
        let mut formats = forms.into_iter().filter_map(|(param, form)| Some(Self::new(param, form?)));
        let Some(first) = formats.next().transpose()? else { return Ok(None) };
        for other in formats {
            let Self { param, form } = other?;
            require(form == first.form, param, format_args!("`{}` asks for another form; give one", first.param))?;
        }
        Ok(Some(first))
    }

    fn new(param: &'static str, form: Form) -> Result<Self> {
        let form = match form {
            // vLLM also takes a schema as a string.
            Form::Schema(Value::String(text)) => {
                let invalid = |error| Refusal::invalid(param, format_args!("it does not spell a schema: {error}"));
                Form::Schema(serde_json::from_str(&text).map_err(invalid)?)
            }
            Form::Choice(texts) if texts.is_empty() => return Err(Refusal::invalid(param, "give at least one text")),
            Form::Regex(pattern) if pattern.is_empty() => return Err(Refusal::invalid(param, "it is empty")),
            form => form,
        };
        Ok(Self { param, form })
    }
}
