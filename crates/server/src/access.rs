//! Who may ask. A web page gets in only if its origin was named, and a key stands for a tenant.
//!
//! Any page can make its visitor's browser post to a local port, so a foreign `Origin` is refused. A page can also point
//! its own name at the loopback address and then read the answers (DNS rebinding), so there a foreign `Host` is refused.

use std::hint::black_box;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::refusal::{Refusal, Result};
use crate::{Error, ServerBuilder};

const ANY: &str = "*";
/// Names that public DNS cannot give to a stranger. Containers reach their host by the last two.
const LOCAL_NAMES: [&str; 3] = ["localhost", "host.docker.internal", "host.containers.internal"];

/// The API key that a request bore.
#[derive(Clone)]
pub(crate) struct Tenant(pub(crate) Arc<str>);

pub(crate) struct Access {
    tenants: Vec<Tenant>,
    /// In lower case, as browsers send them.
    origins: Vec<HeaderValue>,
    hosts: Vec<String>,
    on_loopback: bool,
}

impl Access {
    pub(crate) fn new(options: &ServerBuilder, address: IpAddr) -> std::result::Result<Self, Error> {
        let tenant = |key: &String| {
            let valid = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
            valid.then(|| Tenant(key.as_str().into())).ok_or(Error::ApiKey)
        };
        let origin = |origin: &String| {
            let valid = origin.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains('/'));
            let value = HeaderValue::from_str(&origin.to_ascii_lowercase()).ok();
            value.filter(|_| valid || origin == ANY).ok_or_else(|| Error::Origin(origin.clone()))
        };
        let host = |name: &String| {
            let valid = name == ANY || name.parse::<Authority>().is_ok_and(|parsed| parsed.host() == name);
            valid.then(|| canonical(name)).ok_or_else(|| Error::Host(name.clone()))
        };
        Ok(Self {
            tenants: options.api_keys.iter().map(tenant).collect::<std::result::Result<_, _>>()?,
            origins: options.origins.iter().map(origin).collect::<std::result::Result<_, _>>()?,
            hosts: options.hosts.iter().map(host).collect::<std::result::Result<_, _>>()?,
            on_loopback: address.to_canonical().is_loopback(),
        })
    }

    /// What lets the pages of the named origins read their answers.
    pub(crate) fn cors(&self) -> Option<CorsLayer> {
        let for_all = self.origins.iter().any(|origin| origin == ANY);
        let origins = if for_all { AllowOrigin::any() } else { AllowOrigin::list(self.origins.clone()) };
        let layer = CorsLayer::new().allow_origin(origins).allow_methods([Method::GET, Method::POST]);
        (!self.origins.is_empty()).then(|| layer.allow_headers(AllowHeaders::mirror_request()))
    }

    /// Browsers always send `Host`, and send `Origin` with whatever could have an effect. Other clients need neither.
    pub(crate) fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<()> {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let host = headers.get(header::HOST).map(text);
        if let Some(host) = &host
            && self.on_loopback
            && !self.is_own(host)
            && !self.hosts.iter().any(|name| name == ANY)
        {
            let message = format!("this server does not answer to the host `{host:.200}`; --allow-host adds a name");
            return Err(Refusal::new(StatusCode::FORBIDDEN, message).code("foreign_host"));
        }
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
        let is_named = self.origins.iter().any(|named| named == ANY || named == origin);
        let origin = text(origin);
        // A proxy may serve a page and this API under one name. A rebound name agrees with its origin too.
        let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        if is_named || host.is_some_and(|host| authority == Some(&host) && self.is_own(&host)) {
            return Ok(());
        }
        let message = format!("pages of `{origin:.200}` may not call this server; --cors-origin adds an origin");
        Err(Refusal::new(StatusCode::FORBIDDEN, message).code("foreign_origin"))
    }

    fn is_own(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = canonical(authority.host());
            let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
            address.is_ok_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
                || LOCAL_NAMES.contains(&name.as_str())
                || name.ends_with(".localhost")
                || self.hosts.contains(&name)
        })
    }

    /// `None` if the server has no keys. The time taken does not tell how much of a key was right.
    pub(crate) fn tenant(&self, headers: &HeaderMap) -> Result<Option<Tenant>> {
        if self.tenants.is_empty() {
            return Ok(None);
        }
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Anthropic's clients have a header of their own, and may send both.
        let own = headers.get("x-api-key").and_then(|value| value.to_str().ok());
        let given = [bearer.map(|(_, key)| key.trim_start()), own].map(Option::unwrap_or_default);
        let is_key = |given: &str, key: &str| {
            let difference = given.bytes().zip(key.bytes()).fold(0, |bits, (a, b)| black_box(bits | (a ^ b)));
            (difference == 0) & (given.len() == key.len())
        };
        let matches = |Tenant(key): &&Tenant| is_key(given[0], key) | is_key(given[1], key);
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
        let refusal = || Refusal::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key");
        self.tenants.iter().find(matches).cloned().map(Some).ok_or_else(refusal)
    }
}

fn canonical(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Server;

    fn admits(options: ServerBuilder, address: [u8; 4], host: &str, origin: Option<&str>) -> bool {
        let given = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
        let headers = given.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
        Access::new(&options, address.into()).unwrap().check_host_and_origin(&headers).is_ok()
    }

    #[test]
    fn loopback_answers_only_to_its_own_names() {
        let on_loopback = |host| admits(Server::builder().allow_host("LLM.example"), [127, 0, 0, 1], host, None);
        for host in
            ["127.0.0.1:80", "127.0.0.2", "[::1]:80", "0.0.0.0:80", "LocalHost.", "a.localhost", "llm.example:1"]
        {
            assert!(on_loopback(host), "{host}");
        }
        for host in
            ["page.example", "localhost.page.example", "127.0.0.1.page.example", "notlocalhost", "192.0.2.1", ""]
        {
            assert!(!on_loopback(host), "{host}");
        }
        assert!(admits(Server::builder(), [0; 4], "page.example", None));
        assert!(admits(Server::builder().allow_host("*"), [127, 0, 0, 1], "page.example", None));
    }

    #[test]
    fn an_origin_is_named_or_the_servers_own() {
        let cases = [
            ("localhost:80", "https://app.example", true),
            ("localhost:80", "http://localhost:80", true),
            ("localhost:80", "http://localhost:81", false),
            ("localhost:80", "https://app.example.org", false),
            ("localhost:80", "null", false),
            ("rebound.example:80", "http://rebound.example:80", false),
        ];
        for (host, origin, expected) in cases {
            let options = Server::builder().allow_host("*").cors_origin("https://App.example");
            assert_eq!(admits(options, [0; 4], host, Some(origin)), expected, "{origin}");
            assert!(admits(Server::builder().cors_origin("*"), [0; 4], host, Some(origin)));
        }
    }
}
