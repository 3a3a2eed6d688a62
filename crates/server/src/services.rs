//! The models that are served, and how a request finds its own.

use std::sync::Arc;

use axum::http::StatusCode;
use corewise_engine::{Model, Scheduler};

use crate::Error;
use crate::app::unix_time;
use crate::refusal::{Refusal, Result};

/// Whether a model can do what a route asks.
pub(crate) type Suits = fn(&Model) -> bool;

/// A model that is served.
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) created: u64,
    pub(crate) scheduler: Scheduler,
}

impl Service {
    pub(crate) fn new(name: String, scheduler: Scheduler) -> Self {
        Self { name, created: unix_time(), scheduler }
    }

    pub(crate) fn model(&self) -> &Model {
        self.scheduler.model()
    }
}

/// At least one, each under a name of its own, in the order in which they were given.
pub(crate) struct Services(Vec<Arc<Service>>);

impl Services {
    pub(crate) fn new(services: Vec<Service>) -> std::result::Result<Self, Error> {
        for (index, service) in services.iter().enumerate() {
            if services[..index].iter().any(|earlier| earlier.name == service.name) {
                return Err(Error::SameName(service.name.clone()));
            }
        }
        if services.is_empty() { Err(Error::NoModel) } else { Ok(Self(services.into_iter().map(Arc::new).collect())) }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Service>> {
        self.0.iter()
    }

    /// The model `name`. A request that names none means the first that `suits`, or else the first, which will say
    /// what it is for.
    pub(crate) fn find(&self, name: Option<&str>, suits: Suits) -> Result<&Arc<Service>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            return Ok(self.iter().find(|service| suits(service.model())).unwrap_or(&self.0[0]));
        };
        let names: Vec<&str> = self.iter().map(|service| service.name.as_str()).collect();
        let message = match matches(name, &names)[..] {
            [index] => return Ok(&self.0[index]),
            [] => format!("there is no model `{name:.200}`; this server has {}", list(names.iter().copied())),
            ref several => {
                format!("`{name}` may mean {}; give the whole name", list(several.iter().map(|&index| names[index])))
            }
        };
        Err(Refusal::new(StatusCode::NOT_FOUND, message).param("model").code("model_not_found"))
    }
}

/// The places of the `names` that answer to `wanted`: a whole name, or else those that it shortens by leaving out the
/// host, the owner, and the `:type` or `@revision`.
fn matches(wanted: &str, names: &[&str]) -> Vec<usize> {
    if let Some(index) = names.iter().position(|name| *name == wanted) {
        return vec![index];
    }
    let answers = |name: &str| {
        let name = name.split_once("://").map_or(name, |(_, rest)| rest);
        let id = name.split([':', '@']).next().unwrap_or(name);
        let mut forms = [name].into_iter().chain(id.match_indices('/').map(|(at, _)| &name[at + 1..]));
        let is_start = |form: &str| form.strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '@']));
        forms.any(|form| form == wanted || is_start(form))
    };
    (0..names.len()).filter(|&index| answers(names[index])).collect()
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_may_leave_out_its_owner_and_its_type() {
        let names = ["a/one", "b/one", "one", "a/two:Q4_K_M", "a/two:Q8_0", "a/three@refs/pr/1", "b/four"];
        let cases: [(&str, &[usize]); _] = [
            ("one", &[2]),
            ("b/one", &[1]),
            ("two:Q8_0", &[4]),
            ("two", &[3, 4]),
            ("a/three", &[5]),
            ("three", &[5]),
            ("four", &[6]),
            ("a/four", &[]),
            ("fou", &[]),
            ("1", &[]),
        ];
        cases.into_iter().for_each(|(wanted, found)| assert_eq!(super::matches(wanted, &names), found, "{wanted}"));
        let addresses = ["hf.co/a/one:Q8_0", "https://hf.co/b/two"];
        for (wanted, found) in [("one", 0), ("a/one:Q8_0", 0), ("two", 1), ("b/two", 1)] {
            assert_eq!(super::matches(wanted, &addresses), [found], "{wanted}");
        }
    }
}
