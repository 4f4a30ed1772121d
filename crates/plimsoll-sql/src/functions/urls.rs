//! URLs, as Java takes them apart: nothing is decoded or put in a normal form.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::Definition;
use super::by_row::by_row;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("URL_ENCODE", 1..=1, |call| {
        by_row(&call, "s", |texts, _| {
            Ok(Some(form_urlencoded::byte_serialize(texts[0].as_bytes()).collect()))
        })
    }),
    ("URL_DECODE", 1..=1, |call| by_row(&call, "s", |texts, _| Ok(decoded(texts[0]).map(Into::into)))),
    ("PARSE_URL", 2..=3, |call| {
        by_row(&call, "sss", |texts, _| {
            let Some(key) = texts.get(2) else { return Ok(part_of(texts[0], texts[1])) };
            let query = part_of(texts[0], "QUERY").filter(|_| texts[1] == "QUERY");
            Ok(query.and_then(|query| {
                query
                    .split('&')
                    .find_map(|pair| Some(pair.strip_prefix(key)?.strip_prefix('=')?.to_owned().into()))
            }))
        })
    }),
];

fn decoded(text: &str) -> Option<String> {
    let is_escape =
        |rest: &str| rest.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    text.split('%').skip(1).all(is_escape).then(|| {
        let pair = format!("={}", text.replace('&', "%26"));
        form_urlencoded::parse(pair.as_bytes()).map(|(_, value)| value).collect()
    })
}

fn part_of<'t>(url: &'t str, part: &str) -> Option<Cow<'t, str>> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let authority =
            r"(?<AUTHORITY>(?:(?<USERINFO>[^/?#@]*)@)?(?<HOST>\[[^\]/?#]*\]|[^:/?#]*)(?::[0-9]*)?)";
        let file = r"(?<FILE>(?<PATH>[^?#]*)(?:\?(?<QUERY>[^#]*))?)(?:#(?<REF>.*))?";
        Regex::new(&format!(r"(?s)\A(?<PROTOCOL>(?i:https?|ftp|file|mailto|jar)):(?://{authority})?{file}\z"))
            .expect("it is valid")
    });
    let parts = URL.captures(url.trim())?;
    // Anything else after the host is a port that is no number.
    (parts.name("AUTHORITY").is_none() || parts["PATH"].is_empty() || parts["PATH"].starts_with('/'))
        .then_some(())?;
    match (part, parts.name(part).map(|part| part.as_str())) {
        ("PROTOCOL", protocol) => Some(protocol?.to_lowercase().into()),
        ("HOST", None) => Some("".into()),
        (_, text) => text.map(Into::into),
    }
}
