//! Searching a long list, and showing it a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use allot_core::quoted;
use maud::{Markup, html};
use serde::Deserialize;

use super::widgets::{counted, in_url};
use crate::rejection::Rejection;
use crate::text_search::TextSearch;

/// What the address asks for.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Asked(BTreeMap<String, String>);

/// Which items of a list are on the page that was asked for, or else on the nearest.
pub(super) struct Paging {
    pub(super) shown: Range<usize>,
    count: usize,
    page: usize,
    last_page: usize,
}

impl Asked {
    /// Empty if it is absent, as a form sends a field that is left blank.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// None if it is blank.
    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Rejection> {
        let text = self.get(name).trim();
        let invalid = |_| Rejection::Invalid(format!("`{name}` is {}; write a whole number from 0", quoted(text)));
        (!text.is_empty()).then(|| text.parse()).transpose().map_err(invalid)
    }

    pub(super) fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    pub(super) fn search(&self) -> TextSearch {
        TextSearch::new(self.get("q"))
    }

    /// The query of this address, with one value changed.
    pub(super) fn with(&self, name: &str, value: &str) -> String {
        let others = self.0.iter().map(|(name, value)| (&**name, &**value)).filter(|(other, _)| *other != name);
        let pairs = others.chain([(name, value)]).filter(|(_, value)| !value.is_empty());
        format!(
            "?{}",
            pairs.map(|(name, value)| format!("{}={}", in_url(name), in_url(value))).collect::<Vec<_>>().join("&")
        )
    }

    /// `choices` are values with their labels.
    pub(super) fn menu(&self, name: &str, label: &str, choices: &[(&str, &str)]) -> Markup {
        html! {
            select name=(name) aria-label=(label) {
                @for (value, label) in choices { option value=(value) selected[*value == self.get(name)] { (label) } }
            }
        }
    }

    /// `fields` follow the one for text. The browser must not fill any in again after Back, against the address.
    pub(super) fn form(&self, hint: &str, fields: Markup) -> Markup {
        html! {
            form.search role="search" autocomplete="off" {
                input type="search" name="q" value=(self.get("q")) placeholder=(hint) aria-label=(hint);
                (fields)
                button { "Search" }
            }
        }
    }

    /// How many items of a list it takes to fill the page.
    pub(super) fn items_needed(&self, size: usize) -> usize {
        self.get("page").parse().unwrap_or(1usize).max(1).saturating_mul(size)
    }

    pub(super) fn paging(&self, count: usize, size: usize) -> Paging {
        let last_page = count.div_ceil(size).max(1);
        let page = (self.items_needed(size) / size).min(last_page);
        Paging { shown: (page - 1) * size..count.min(page * size), count, page, last_page }
    }

    /// Links to the other pages.
    pub(super) fn pager(&self, Paging { shown, count, page, last_page }: &Paging) -> Markup {
        let link = |label: &str, to: usize| html! { a.button data-key=(label) href=(self.with("page", &to.to_string())) { (label) } };
        html! {
            @if *last_page > 1 {
                nav.pages aria-label="Pages" {
                    @if *page > 1 { (link("First", 1)) (link("Previous", page - 1)) }
                    span { (shown.start + 1) "–" (shown.end) " of " (count) }
                    @if page < last_page { (link("Next", page + 1)) (link("Last", *last_page)) }
                }
            }
        }
    }
}

/// Such as `3 workers match, and 2 more match in part`.
pub(super) fn count_of_matches(noun: &str, count: usize, count_in_part: usize) -> Markup {
    let matching = |count: usize| format!("{} match{}", counted(count, noun), if count == 1 { "es" } else { "" });
    html! {
        p #matches .empty {
            @match (count - count_in_part, count_in_part) {
                (0, 0) => { "No " (noun) " matches." }
                (whole, 0) => { (matching(whole)) "." }
                (0, in_part) => { (matching(in_part)) " only in part of a word." }
                (whole, in_part) => { (matching(whole)) ", followed by " (in_part) " with only a part of a word." }
            }
        }
    }
}
