//! What a tool's schema says of how its arguments are spelled, for the styles that do not write JSON.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

/// The longest chain of references that is followed.
const MAX_HOPS: usize = 8;
/// Keywords that restrict nothing.
const ANNOTATIONS: [&str; 13] = [
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "default",
    "definitions",
    "deprecated",
    "description",
    "example",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];
static ANY: Value = Value::Bool(true);

#[derive(Clone, Debug)]
pub(super) struct Tool {
    pub(super) name: String,
    /// The schema of its arguments, which is that of an object.
    pub(super) parameters: Value,
    pub(super) strict: bool,
}

/// The outermost layer of a schema, if that is simple enough to be spelled in any notation.
pub(super) enum Shape<'a> {
    /// A string with these bounds on its length.
    Text(u64, Option<u64>),
    Choice(Vec<&'a str>),
    Boolean,
    /// An array of any length.
    List(&'a Value),
    Record(Vec<Member<'a>>),
    /// `null`, or a `Text` or a `Choice`.
    Nullable(Box<Self>),
    /// It has this keyword, or another `type`.
    Other(&'a str),
}

pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) schema: &'a Value,
    pub(super) is_required: bool,
}

impl Tool {
    /// From `{"type": "function", "function": {...}}`, or from the function alone.
    pub(super) fn read(tool: &Value) -> Option<Self> {
        let function = tool.get("function").unwrap_or(tool);
        let given = function.get("parameters").filter(|schema| schema.is_object());
        let mut parameters = given.cloned().unwrap_or_else(|| json!({"additionalProperties": false}));
        parameters["type"] = "object".into();
        Some(Self { name: function["name"].as_str()?.to_owned(), parameters, strict: function["strict"] == true })
    }

    /// The same tool with a schema that can always be enforced: its parameters are optional, and have only their types.
    pub(super) fn lax(&self) -> Self {
        let lax = |(name, schema): (&String, &Value)| {
            let types = self.types(schema);
            (name.clone(), if types.is_empty() { json!({}) } else { json!({"type": types}) })
        };
        let properties: Map<_, _> = self.parameters["properties"].as_object().into_iter().flatten().map(lax).collect();
        let parameters = json!({"type": "object", "properties": properties});
        Self { name: self.name.clone(), parameters, strict: false }
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&Value> {
        self.parameters["properties"].get(name)
    }

    fn target<'a>(&'a self, schema: &Value) -> Option<&'a Value> {
        self.parameters.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// The types that `schema` names or shows, also in its alternatives. If there are none, any will do.
    pub(super) fn types<'a>(&'a self, schema: &'a Value) -> Vec<&'a str> {
        let (mut types, mut open, mut seen) = (Vec::new(), vec![schema], HashSet::new());
        while let Some(schema) = open.pop() {
            if seen.insert(std::ptr::from_ref(schema)) {
                types.extend(named_types(schema));
                types.extend(items(&schema["enum"]).iter().chain(schema.get("const")).map(type_of));
                open.extend(["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| items(&schema[keyword])));
                open.extend(self.target(schema));
            }
        }
        types.retain(|kind| ["string", "number", "integer", "boolean", "null", "array", "object"].contains(kind));
        types.sort_unstable();
        types.dedup();
        types
    }

    pub(super) fn shape<'a>(&'a self, schema: &'a Value) -> Shape<'a> {
        let schema = self.resolve(schema);
        if beyond(schema, &["anyOf"]).is_none()
            && let [first, second] = items(&schema["anyOf"])
            && let Some((other, _)) = [(first, second), (second, first)].iter().find(|(_, null)| null["type"] == "null")
            && let other = self.resolve(other)
            && named_types(other).iter().all(|&kind| kind == "string")
            && let text @ (Shape::Text(..) | Shape::Choice(_)) = string(other)
        {
            return Shape::Nullable(text.into());
        }
        match named_types(schema)[..] {
            [] | ["string"] => string(schema),
            ["string", "null"] | ["null", "string"] => match string(schema) {
                text @ Shape::Text(..) => Shape::Nullable(text.into()),
                other => other,
            },
            ["boolean"] => beyond(schema, &["type"]).map_or(Shape::Boolean, Shape::Other),
            ["array"] if !schema["items"].is_array() => {
                let list = Shape::List(schema.get("items").unwrap_or(&ANY));
                beyond(schema, &["type", "items"]).map_or(list, Shape::Other)
            }
            ["object"] => record(schema),
            _ => Shape::Other("type"),
        }
    }

    /// Follows references that stand alone.
    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        let next = |&schema: &&'a Value| self.target(schema).filter(|_| beyond(schema, &["$ref"]).is_none());
        std::iter::successors(Some(schema), next).take(MAX_HOPS).last().unwrap_or(schema)
    }

    /// A part of the tool's schema as a schema of its own, in which references lead where they did.
    pub(super) fn detach(&self, schema: &Value) -> Value {
        let mut detached = schema.clone();
        if detached.is_object() && move_references(&mut detached) {
            let mut root = self.parameters.clone();
            move_references(&mut root);
            root.as_object_mut().map(|root| root.remove("$id"));
            detached["$defs"] = json!({"root": root});
        }
        if let (Some(dialect), Some(detached)) = (self.parameters.get("$schema"), detached.as_object_mut()) {
            detached.insert("$schema".into(), dialect.clone());
        }
        detached
    }
}

fn string(schema: &Value) -> Shape<'_> {
    let listed: Vec<_> = items(&schema["enum"]).iter().chain(schema.get("const")).map(Value::as_str).collect();
    if listed.is_empty() {
        let (min, max) = (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        let is_text = !schema["type"].is_null() && max.is_none_or(|max| min <= max);
        let text = if is_text { Shape::Text(min, max) } else { Shape::Other("type") };
        return beyond(schema, &["type", "minLength", "maxLength"]).map_or(text, Shape::Other);
    }
    let choice = listed.into_iter().collect::<Option<_>>().map_or(Shape::Other("enum"), Shape::Choice);
    let keyword = if schema["enum"].is_null() { "const" } else { "enum" };
    beyond(schema, &["type", keyword]).map_or(choice, Shape::Other)
}

/// Only the members that the schema names are written, so it does not matter what it says of others.
fn record(schema: &Value) -> Shape<'_> {
    if let Some(keyword) = beyond(schema, &["type", "properties", "required", "additionalProperties"]) {
        return Shape::Other(keyword);
    }
    let required: HashSet<_> = items(&schema["required"]).iter().filter_map(Value::as_str).collect();
    if required.iter().any(|name| schema["properties"].get(name).is_none()) {
        return Shape::Other("required");
    }
    let properties = schema["properties"].as_object().into_iter().flatten();
    let members = properties.map(|(name, schema)| Member { name, schema, is_required: required.contains(&**name) });
    Shape::Record(members.filter(|member| member.is_required || *member.schema != false).collect())
}

/// A keyword of `schema` that restricts it, and is not `known`.
fn beyond<'a>(schema: &'a Value, known: &[&str]) -> Option<&'a str> {
    let mut keywords = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    keywords.find(|keyword| !known.contains(keyword) && !ANNOTATIONS.contains(keyword) && !keyword.starts_with("x-"))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn named_types(schema: &Value) -> Vec<&str> {
    items(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str).collect()
}

fn type_of(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Points the references in `schema` into `$defs/root`, and tells whether there are any.
fn move_references(schema: &mut Value) -> bool {
    let mut found = false;
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| found |= move_references(item)),
        Value::Object(fields) => {
            for (keyword, value) in fields {
                match value {
                    Value::String(target) if keyword == "$ref" => {
                        if target == "#" || target.starts_with("#/") {
                            target.insert_str(1, "/$defs/root");
                        }
                        found = true;
                    }
                    value => found |= move_references(value),
                }
            }
        }
        _ => {}
    }
    found
}
