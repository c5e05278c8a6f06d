//! Cuts lists into pages that any gRPC client can receive. A token names the first item of the next page, so paging
//! stays correct while items come and go.

use prost::Message;

use crate::rejection::Rejection;

const MAX_ITEMS: usize = 1000;
/// ClusterApi receive at most 4 MiB by default. One item alone may be larger than this, but not than that.
const MAX_BYTES: usize = 1 << 20;

/// The first page of `items`, each given with its token, and the token of the next page.
pub(crate) fn page<T: Message>(size: u32, items: impl Iterator<Item = (impl ToString, T)>) -> (Vec<T>, String) {
    let size = if size == 0 { MAX_ITEMS } else { MAX_ITEMS.min(size as usize) };
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (token, item) in items {
        bytes += item.encoded_len();
        if page.len() == size || (bytes > MAX_BYTES && !page.is_empty()) {
            return (page, token.to_string());
        }
        page.push(item);
    }
    (page, String::new())
}

/// Reads the number in a token; none is 0.
pub(crate) fn number(token: &str) -> Result<u64, Rejection> {
    let bad = |_| Rejection::Invalid("`page_token` is not from this list; pass the last `next_page_token`".into());
    if token.is_empty() { Ok(0) } else { token.parse().map_err(bad) }
}
