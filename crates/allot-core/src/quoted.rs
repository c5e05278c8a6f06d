//! Someone else's text inside one of our messages.

const MAX_CHARS: usize = 200;

/// The text in quotes, with control characters escaped, and cut short so that the advice after it is not crowded out.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
