//! `{task}` and `{entry}` in a stage's arguments and output path. Any other braces are ordinary text.

pub(crate) const TASK: &[u8] = b"{task}";
pub(crate) const ENTRY: &[u8] = b"{entry}";

pub(crate) fn mentions(text: &[u8], placeholder: &[u8]) -> bool {
    text.windows(placeholder.len()).any(|window| window == placeholder)
}

/// Whether the text differs from task to task.
pub fn has_placeholder(text: &[u8]) -> bool {
    mentions(text, TASK) || mentions(text, ENTRY)
}

/// The text for one task. What is filled in is not looked at again.
pub fn fill(mut text: &[u8], task: u32, entry: Option<&[u8]>) -> Vec<u8> {
    let mut filled = Vec::with_capacity(text.len());
    while let Some((first, rest)) = text.split_first() {
        text = if let Some(rest) = text.strip_prefix(TASK) {
            filled.extend(task.to_string().bytes());
            rest
        } else if let Some((rest, entry)) = text.strip_prefix(ENTRY).zip(entry) {
            filled.extend(entry);
            rest
        } else {
            filled.push(*first);
            rest
        };
    }
    filled
}
