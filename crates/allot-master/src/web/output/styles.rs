//! A terminal's rows as HTML. The pages allow no inline style, so each of the 256 colours has a class.

use std::fmt::Write;

use allot_core::plain;
use avt::{Color, Pen, Rgb};
use maud::{Markup, html};

use super::terminal::Row;

/// The first sixteen, lightened so that each can be read on the dark ground of a log.
const NAMED: [u32; 16] = [
    0x6b7585, 0xff7b72, 0x56d364, 0xe3b341, 0x6cb0ff, 0xd2a8ff, 0x56d4dd, 0xd0d7de, 0x8b949e, 0xffa198, 0x7ee787,
    0xf2cc60, 0xa5d0ff, 0xe2c5ff, 0xa0eef3, 0xffffff,
];
/// Of each of red, green and blue, in the cube of colours 16 to 231.
const LEVELS: [u8; 6] = [0, 95, 135, 175, 215, 255];

fn index_of(colour: Color) -> u8 {
    let level = |value: u8| (0..6).min_by_key(|level| LEVELS[usize::from(*level)].abs_diff(value)).unwrap_or(0u8);
    match colour {
        Color::Indexed(index) => index,
        Color::RGB(Rgb { r, g, b }) if r == g && g == b && (5..243).contains(&r) => 232 + (r - 3) / 10,
        Color::RGB(Rgb { r, g, b }) => 16 + 36 * level(r) + 6 * level(g) + level(b),
    }
}

fn rgb_of(index: usize) -> u32 {
    let level = |digit: usize| u32::from(LEVELS[(index - 16) / digit % 6]);
    match index {
        ..16 => NAMED[index],
        16..232 => level(36) << 16 | level(6) << 8 | level(1),
        _ => (8 + 10 * (index as u32 - 232)) * 0x010101,
    }
}

pub(in crate::web) fn colour_styles() -> String {
    let mut styles = String::new();
    for index in 0..256 {
        let _ = writeln!(styles, ".f{index} {{ --fg: #{0:06x}; }} .b{index} {{ --bg: #{0:06x}; }}", rgb_of(index));
    }
    styles
}

fn classes(pen: &Pen) -> String {
    let colours = [("f", pen.foreground()), ("b", pen.background())];
    let colours = colours.into_iter().filter_map(|(prefix, colour)| Some(format!("{prefix}{}", index_of(colour?))));
    let effects = [
        ("bold", pen.is_bold()),
        ("faint", pen.is_faint()),
        ("italic", pen.is_italic()),
        ("underline", pen.is_underline()),
        ("struck", pen.is_strikethrough()),
        ("inverse", pen.is_inverse()),
    ];
    let effects = effects.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    colours.chain(effects).collect::<Vec<_>>().join(" ")
}

/// `marked` is in lower case.
fn with_marks(text: &str, marked: &str) -> Markup {
    if marked.is_empty() {
        return html! { (plain(text)) };
    }
    let (lowercase, mut parts, mut end) = (text.to_ascii_lowercase(), Vec::new(), 0);
    for (at, _) in lowercase.match_indices(marked) {
        parts.push((&text[end..at], &text[at..at + marked.len()]));
        end = at + marked.len();
    }
    html! { @for (before, found) in parts { (plain(before)) mark { (plain(found)) } } (plain(&text[end..])) }
}

/// `marked` is a text to mark, or nothing.
pub(super) fn lines_as_html(rows: &[Row], marked: &str) -> Markup {
    let marked = marked.to_ascii_lowercase();
    html! {
        @for row in rows {
            @for (pen, text) in &row.runs {
                @if pen.is_default() { (with_marks(text, &marked)) } @else { span class=(classes(pen)) { (with_marks(text, &marked)) } }
            }
            @if !row.wraps { "\n" }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::web::output::draw_whole;

    #[test]
    fn colours_of_each_kind_get_the_nearest_class() {
        let drawn = draw_whole(b"\x1b[1;31ma\x1b[0;48;5;200mb\x1b[0;38;2;250;10;130mc\x1b[38;2;58;58;58md", "");
        let expected = r#"<span class="f1 bold">a</span><span class="b200">b</span><span class="f198">c</span><span class="f237">d</span>"#;
        assert_eq!(drawn.into_string().trim_end(), expected);
    }

    #[test]
    fn a_text_is_marked_in_either_case() {
        assert_eq!(draw_whole(b"an Error <x>", "error <").into_string(), "an <mark>Error &lt;</mark>x&gt;\n");
    }
}
