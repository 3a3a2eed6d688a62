//! Edits JSON as text, where serde_json would refuse what clients and models really write, or would round a number.

use serde_json::Value;

/// Turns the escape of half a surrogate pair into that of U+FFFD. JavaScript writes one when it cuts an emoji in two.
pub(crate) fn replace_lone_surrogates(json: &mut [u8]) {
    const LEN: usize = "\\u0000".len();
    let unit = |json: &[u8], at: usize| {
        let digits = json.get(at..at + LEN)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    };
    let mut at = 0;
    while let Some(skipped) = json.get(at..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        at += skipped;
        at += match (unit(json, at), unit(json, at + LEN)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 2 * LEN,
            (Some(0xd800..0xe000), _) => {
                json[at..at + LEN].copy_from_slice(b"\\ufffd");
                LEN
            }
            _ => 2,
        };
    }
}

/// Mends the strings of what a model wrote: it escapes raw line breaks and tabs, and replaces lone surrogates.
fn mend(json: &str) -> String {
    let mut mended = Vec::with_capacity(json.len());
    for (byte, place) in places(json) {
        match byte {
            b'\n' if place == Place::String => mended.extend(b"\\n"),
            b'\t' if place == Place::String => mended.extend(b"\\t"),
            ..0x20 if place == Place::String => mended.extend(format!("\\u{byte:04x}").bytes()),
            _ => mended.push(byte),
        }
    }
    replace_lone_surrogates(&mut mended);
    String::from_utf8_lossy(&mended).into_owned()
}

/// The arguments of a past call, which the API spells as a string, and templates want as an object.
pub(crate) fn arguments(json: &str) -> Option<Value> {
    exact_object(if json.trim().is_empty() { "{}" } else { json })
}

/// The object that `json` spells. A number that a `Value` would round becomes a string, and so keeps its digits.
fn exact_object(json: &str) -> Option<Value> {
    let json = mend(json);
    let (mut exact, mut copied, mut number) = (String::new(), 0, None);
    for (at, (byte, place)) in places(&json).enumerate() {
        match (number, byte) {
            (None, b'-' | b'0'..=b'9') if place == Place::Outside => number = Some(at),
            (None, _) | (Some(_), b'+' | b'-' | b'.' | b'e' | b'E' | b'0'..=b'9') => {}
            (Some(start), _) => {
                if would_be_rounded(&json[start..at]) {
                    exact.extend([&json[copied..start], "\"", &json[start..at], "\""]);
                    copied = at;
                }
                number = None;
            }
        }
    }
    serde_json::from_str(&(exact + &json[copied..])).ok().filter(Value::is_object)
}

fn would_be_rounded(number: &str) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    match number.parse::<f64>() {
        Err(_) => false,
        Ok(float) if number.contains(['.', 'e', 'E']) => digits(number) != digits(&format!("{float:e}")),
        Ok(_) => number.parse::<i64>().is_err() && number.parse::<u64>().is_err(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    /// After a string's opening quote, up to and with its closing one.
    String,
    /// In a string, after a backslash.
    Escape,
}

fn places(json: &str) -> impl Iterator<Item = (u8, Place)> {
    json.bytes().scan(Place::Outside, |next, byte| {
        let place = *next;
        *next = match (place, byte) {
            (Place::Outside, b'"') | (Place::Escape, _) => Place::String,
            (Place::String, b'"') => Place::Outside,
            (Place::String, b'\\') => Place::Escape,
            _ => place,
        };
        Some((byte, place))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_units_decode_as_lossy_utf_16_does() {
        let alphabet = [0xd83d, 0xde00, 0xdbff, 0xd7ff, 0xe000, u16::from(b'\\'), u16::from(b'u')];
        for code in 0..alphabet.len().pow(4) {
            let units = [0, 1, 2, 3].map(|at| alphabet[code / alphabet.len().pow(at) % alphabet.len()]);
            let spell = |unit| match unit {
                0x5c => "\\\\".to_owned(),
                0x75 => "ud83d".to_owned(),
                _ => format!("\\u{unit:04X}"),
            };
            let mut json = format!("\"{}\"", units.map(spell).concat()).into_bytes();
            replace_lone_surrogates(&mut json);
            let expected = String::from_utf16_lossy(&units).replace('u', "ud83d");
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), expected);
        }
    }

    #[test]
    fn numbers_keep_their_digits() {
        for number in ["0", "-12", "18446744073709551615", "-9223372036854775808", "0.1", "2.50", "1e-7", "-0.0"] {
            let object = format!(r#"{{"a": [{number}]}}"#);
            assert_eq!(exact_object(&object), Some(object.parse().unwrap()));
        }
        for number in ["18446744073709551616", "-9223372036854775809", "0.12345678901234567891", "1e999", "1e-999"] {
            let object = format!(r#"{{"a":{number},"b": "\" {number} "}}"#);
            assert_eq!(exact_object(&object), Some(json!({"a": number, "b": format!("\" {number} ")})));
        }
        assert_eq!(["[1]", r#"{"a": 1.2.3}"#, "{", ""].map(exact_object), [None, None, None, None]);
    }
}
