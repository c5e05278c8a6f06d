//! Searching workers and applications by words.

const MOST_WORDS: usize = 8;

/// The better comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    /// Each word stands between characters that are neither letters nor digits, as `a10` does in `NVIDIA A10`.
    WholeWords,
    /// Some word is only a part of one, as `a10` is in `NVIDIA A100`.
    InPart,
}

/// Says whether a text has one word of a search.
pub(crate) type HasWord<'a> = &'a dyn Fn(&str) -> bool;

/// Words that must all be found, in any case.
#[derive(Debug, Clone, Default)]
pub(crate) struct TextSearch(Vec<String>);

fn has_word(text: &str, word: &str, kind: Match) -> bool {
    let is_joined = |one: Option<char>, other: Option<char>| {
        one.is_some_and(char::is_alphanumeric) && other.is_some_and(char::is_alphanumeric)
    };
    let is_found_at = |text: &str, at: usize| {
        kind == Match::InPart
            || !(is_joined(text[..at].chars().next_back(), word.chars().next())
                || is_joined(word.chars().next_back(), text[at + word.len()..].chars().next()))
    };
    if text.is_ascii() {
        let mut parts = text.as_bytes().windows(word.len()).enumerate();
        return parts.any(|(at, part)| part.eq_ignore_ascii_case(word.as_bytes()) && is_found_at(text, at));
    }
    let text = text.to_lowercase();
    text.match_indices(word).any(|(at, _)| is_found_at(&text, at))
}

impl TextSearch {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn words(&self) -> &[String] {
        &self.0
    }

    /// `has` says whether any of an item's texts passes the test that it is given.
    pub(crate) fn finds(&self, kind: Match, has: impl Fn(HasWord<'_>) -> bool) -> bool {
        self.0.iter().all(|word| has(&|text| has_word(text, word, kind)))
    }

    /// The better kind of match for which `is_found` holds.
    pub(crate) fn best(is_found: impl Fn(Match) -> bool) -> Option<Match> {
        is_found(Match::InPart).then(|| if is_found(Match::WholeWords) { Match::WholeWords } else { Match::InPart })
    }

    /// `numbers` has, for each word, the application that it names as an id or a number.
    pub(crate) fn rank_application(
        &self,
        numbers: &[Option<u64>],
        (number, user, name): (u64, &str, &str),
    ) -> Option<Match> {
        Self::best(|kind| {
            let mut words = self.0.iter().zip(numbers);
            words
                .all(|(word, named)| *named == Some(number) || has_word(name, word, kind) || has_word(user, word, kind))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_word_ranks_above_a_part_of_one() {
        let rank = |words, text| TextSearch::best(|kind| TextSearch::new(words).finds(kind, |has| has(text)));
        for (words, text) in [("a10", "NVIDIA A10"), ("a10", "a100 a10"), ("änd", "Änd-5"), ("=b7", "rack=B7")] {
            assert_eq!(rank(words, text), Some(Match::WholeWords), "{words} in {text}");
        }
        for (words, text) in [("a10", "NVIDIA A100"), ("ana", "dana"), ("nd", "Änd-5"), ("nvidia l4", "NVIDIA L40S")] {
            assert_eq!(rank(words, text), Some(Match::InPart), "{words} in {text}");
        }
        assert_eq!(rank("a10 l4", "NVIDIA A10"), None);
    }
}
