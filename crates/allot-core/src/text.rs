//! Small pieces of messages: someone else's text inside ours, counts and lists.

const MAX_CHARS: usize = 200;

/// The text in quotes, with control characters escaped, and cut short so that the advice after it is not crowded out.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The text on one line, with control characters and those that reorder text spelled out.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// `1 core`, `2 cores`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `shown` of them, and how many more there are.
pub(crate) fn first_few(all: impl IntoIterator<Item = impl ToString>, shown: usize, between: &str) -> String {
    let mut all = all.into_iter();
    let named = all.by_ref().take(shown).map(|it| it.to_string()).collect::<Vec<_>>().join(between);
    match all.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}
