//! The properties format as Spark reads it, with a warning for each likely slip. A warning never changes what is read.

use std::collections::BTreeMap;

use crate::text::lines;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Debug)]
pub(crate) struct Property {
    pub(crate) value: String,
    pub(crate) line: usize,
}

/// A remark on one entry. It never quotes the value, which may be a secret.
#[derive(Debug)]
pub(crate) struct Slip {
    pub(crate) key: String,
    pub(crate) line: usize,
    pub(crate) advice: String,
}

#[derive(Debug, Default)]
pub(crate) struct Parsed {
    pub(crate) properties: BTreeMap<String, Property>,
    pub(crate) slips: Vec<Slip>,
}

#[derive(Debug)]
pub(crate) struct BadEscape {
    pub(crate) key: String,
    pub(crate) line: usize,
    pub(crate) escape: String,
}

fn continues(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

pub(crate) fn parse(text: &str) -> Result<Parsed, BadEscape> {
    let mut parsed = Parsed::default();
    let mut rest = (1..).zip(lines(text).map(|line| line.trim_start_matches(BLANKS)));
    while let Some((line, first)) = rest.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut entry, mut last_line, mut last) = (String::new(), line, first);
        while continues(last) {
            entry.push_str(&last[..last.len() - 1]);
            (last_line, last) = rest.next().unwrap_or((last_line, ""));
        }
        entry.push_str(last);
        if entry.is_empty() {
            continue;
        }

        let (raw_key, raw_value) = split(&entry);
        let bad_escape = |escape| BadEscape { key: raw_key.into(), line, escape };
        let key = unescape(raw_key).map_err(bad_escape)?;
        let value = unescape(raw_value).map_err(bad_escape)?;
        let value = value.trim_matches(|c| c <= ' ' && c != '\r' && c != '\n').to_owned();

        let mut slip = |line, advice: String| parsed.slips.push(Slip { key: key.clone(), line, advice });
        if continues(last.trim_end_matches(BLANKS)) {
            slip(last_line, "blank space after the last backslash stops the line from continuing; remove it".into());
        }
        for advice in likely_slips(&key, raw_value) {
            slip(line, advice);
        }
        if let Some(earlier) = parsed.properties.insert(key.clone(), Property { value, line }) {
            slip(line, format!("it is set on line {} and on line {line}, which wins; remove one", earlier.line));
        }
    }
    Ok(parsed)
}

fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let ends_key = |c: char| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    };
    let (key, rest) = entry.split_at(entry.find(ends_key).unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// Works in UTF-16, so that two escapes which form a surrogate pair become one character.
fn unescape(raw: &str) -> Result<String, String> {
    let mut units = Vec::with_capacity(raw.len());
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        let c = match (c, if c == '\\' { chars.next() } else { None }) {
            (_, Some('t')) => '\t',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('f')) => '\x0c',
            (_, Some('u')) => {
                let hex: String = chars.by_ref().take(4).collect();
                let valid = hex.len() == 4 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
                units.push(u16::from_str_radix(&hex, 16).ok().filter(|_| valid).ok_or(format!("\\u{hex}"))?);
                continue;
            }
            (_, Some(c)) | (c, None) => c,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    let decoded = char::decode_utf16(units);
    decoded.map(|c| c.map_err(|half| format!("\\u{:04x}", half.unpaired_surrogate()))).collect()
}

fn likely_slips(key: &str, raw_value: &str) -> impl Iterator<Item = String> {
    let odd_space = key.chars().find(|c| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')));
    let odd_space = odd_space.map(|c| {
        format!("the key has a non-ASCII space (U+{:04X}) in it, which does not end it; type a plain space", c as u32)
    });

    let mut words = raw_value.split(BLANKS).skip(1);
    let comment = words
        .any(|word| word.starts_with('#') || word == "!")
        .then(|| "what looks like a comment is part of the value; a comment must start its own line".to_owned());

    let mut chars = raw_value.chars();
    let mut escapes = std::iter::from_fn(|| chars.find(|c| *c == '\\').and_then(|_| chars.next()));
    let backslash = escapes.find(|c| !"\\=:#!u \t\x0c".contains(*c)).map(|c| {
        let fate = if "tnrf".contains(c) { "turned into a control character" } else { "dropped" };
        format!("the backslash in \\{} is {fate}; write \\\\ for a backslash", c.escape_debug())
    });
    [odd_space, comment, backslash].into_iter().flatten()
}
