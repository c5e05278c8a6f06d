//! Cuts lists into pages that any gRPC client can receive. A token names the first item of the next page, so paging
//! stays correct while items come and go.

use std::ops::ControlFlow;

use prost::Message;

use crate::rejection::Rejection;

const MAX_ITEMS: usize = 1000;
/// Clients receive at most 4 MiB by default. One item alone may be larger than this, but not than that.
const MAX_BYTES: usize = 1 << 20;

/// A page that is being filled.
pub(crate) struct Page<T> {
    pub(crate) size: usize,
    bytes: usize,
    pub(crate) items: Vec<T>,
    /// Empty unless an item did not fit.
    pub(crate) next_token: String,
}

impl<T: Message> Page<T> {
    pub(crate) fn new(size: u32) -> Self {
        let size = if size == 0 { MAX_ITEMS } else { MAX_ITEMS.min(size as usize) };
        Self { size, bytes: 0, items: Vec::new(), next_token: String::new() }
    }

    /// Breaks if the item has to begin the next page.
    pub(crate) fn add(&mut self, token: impl ToString, item: T) -> ControlFlow<()> {
        self.bytes += item.encoded_len();
        if self.items.len() == self.size || (self.bytes > MAX_BYTES && !self.items.is_empty()) {
            self.next_token = token.to_string();
            return ControlFlow::Break(());
        }
        self.items.push(item);
        ControlFlow::Continue(())
    }
}

/// The first page of `items`, each given with its token, and the token of the next page.
pub(crate) fn page<T: Message>(size: u32, mut items: impl Iterator<Item = (impl ToString, T)>) -> (Vec<T>, String) {
    let mut page = Page::new(size);
    let _ = items.try_for_each(|(token, item)| page.add(token, item));
    (page.items, page.next_token)
}

/// Reads the number in a token; none is 0.
pub(crate) fn number(token: &str) -> Result<u64, Rejection> {
    let bad = |_| Rejection::Invalid("`page_token` is not from this list; pass the last `next_page_token`".into());
    if token.is_empty() { Ok(0) } else { token.parse().map_err(bad) }
}
