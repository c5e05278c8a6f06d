//! Searching a long list, and showing it a page at a time.

use maud::{Markup, html};
use serde::Deserialize;

use super::in_url;

const MOST_WORDS: usize = 8;

/// What the address asks for. Nothing in it can be wrong.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Asked {
    pub(super) q: String,
    pub(super) show: String,
    page: String,
}

/// Words that must all be found, in any case.
#[derive(Debug, Clone, Default)]
pub(super) struct Search(Vec<String>);

impl Search {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `has` says whether any of an item's texts passes the test that it is given.
    pub(super) fn finds(&self, has: impl Fn(&dyn Fn(&str) -> bool) -> bool) -> bool {
        self.0.iter().all(|word| {
            let is_word = |part: &[u8]| part.eq_ignore_ascii_case(word.as_bytes());
            has(&|text| match text.is_ascii() {
                true => text.as_bytes().windows(word.len()).any(is_word),
                false => text.to_lowercase().contains(word),
            })
        })
    }
}

impl Asked {
    pub(super) fn search(&self) -> Search {
        Search(self.q.split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect())
    }

    /// `choices` are the values of `show` with their labels.
    pub(super) fn form(&self, hint: &str, choices: &[(&str, &str)]) -> Markup {
        html! {
            form.search role="search" {
                input type="search" name="q" value=(self.q) placeholder=(hint) aria-label=(hint);
                select name="show" aria-label="Show" {
                    @for (value, label) in choices { option value=(value) selected[*value == self.show] { (label) } }
                }
                button { "Search" }
            }
        }
    }

    /// The items on the page that is asked for or else the nearest, and the links to the others.
    pub(super) fn page<T>(&self, mut items: Vec<T>, size: usize) -> (Vec<T>, Markup) {
        let (count, last) = (items.len(), items.len().div_ceil(size).max(1));
        let page = self.page.parse().unwrap_or(1).clamp(1, last);
        let shown = (page - 1) * size..count.min(page * size);
        let link = |label: &str, to: usize| {
            html! { a id=(label) href=(format!("?q={}&show={}&page={to}", in_url(&self.q), in_url(&self.show))) { (label) } }
        };
        let links = html! {
            @if last > 1 {
                nav.pages aria-label="Pages" {
                    @if page > 1 { (link("First", 1)) (link("Previous", page - 1)) }
                    span { (shown.start + 1) "–" (shown.end) " of " (count) }
                    @if page < last { (link("Next", page + 1)) (link("Last", last)) }
                }
            }
        };
        (items.drain(shown).collect(), links)
    }
}
