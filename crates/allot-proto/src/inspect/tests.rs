use super::*;
use crate::v1::{LogSearchRequest, LogWindowRequest};

/// Pieces with a gap of three bytes before each, as records have. It can be read from every fourth.
struct Records(Vec<LogPiece>);

impl Records {
    fn new<'a>(writes: impl IntoIterator<Item = (u32, &'a str)>) -> Self {
        let mut pieces = Vec::<LogPiece>::new();
        for (task, text) in writes {
            let output = TaskOutput { task, data: text.into(), ..Default::default() };
            pieces.push(LogPiece { offset: pieces.last().map_or(0, LogPiece::end) + 3, output: Some(output) });
        }
        Self(pieces)
    }
}

impl Log for Records {
    fn extent(&self) -> Range<u64> {
        0..self.0.last().map_or(0, LogPiece::end)
    }

    fn seek_point(&self, offset: u64) -> u64 {
        self.0.iter().step_by(4).map(|piece| piece.offset - 3).rfind(|start| *start <= offset).unwrap_or(0)
    }

    fn read(&mut self, from: u64) -> io::Result<(Vec<LogPiece>, u64)> {
        let first = self.0.iter().position(|piece| piece.offset == from + 3).expect("a record begins there");
        let pieces: Vec<_> = self.0[first..].iter().take(3).cloned().collect();
        Ok((pieces.clone(), pieces[pieces.len() - 1].end()))
    }
}

fn of_task(task: u32) -> Option<LogSelection> {
    Some(LogSelection { task: Some(task), ..Default::default() })
}

fn text(pieces: &[LogPiece]) -> String {
    String::from_utf8(pieces.iter().flat_map(LogPiece::data).copied().collect()).unwrap()
}

fn two_tasks() -> (Records, String) {
    let writes: Vec<_> = (0..40).map(|at| (at % 3 % 2, format!("{at}").repeat(at as usize * 3))).collect();
    let of_one = writes.iter().filter(|(task, _)| *task == 1).map(|(_, text)| text.as_str()).collect();
    (Records::new(writes.iter().map(|(task, text)| (*task, text.as_str()))), of_one)
}

#[test]
fn windows_of_any_size_give_each_byte_of_a_task_once_going_back() {
    for bytes_before in [1, 41, 100, 333, 100_000] {
        let ((mut log, expected), mut seen) = (two_tasks(), String::new());
        let mut request = LogWindowRequest { selection: of_task(1), bytes_before, ..Default::default() };
        while request.offset != Some(0) {
            let window = window(&mut log, &request).unwrap();
            assert!(text(&window.before).len() <= bytes_before as usize + 40);
            seen.insert_str(0, &text(&window.before));
            request.offset = Some(window.start);
        }
        assert_eq!(seen, expected, "{bytes_before}");
    }
}

#[test]
fn windows_of_any_size_give_each_byte_of_a_task_once_going_forward() {
    for bytes_after in [1, 41, 100, 333, 100_000] {
        let ((mut log, expected), mut seen) = (two_tasks(), String::new());
        let mut request = LogWindowRequest { selection: of_task(1), offset: Some(0), bytes_before: 0, bytes_after };
        while request.offset != Some(log.extent().end) {
            let window = window(&mut log, &request).unwrap();
            seen += &text(&window.after);
            request.offset = Some(window.end);
        }
        assert_eq!(seen, expected, "{bytes_after}");
    }
}

fn find(log: &mut Records, text: &str, offset: u64) -> crate::v1::LogMatches {
    search(log, &LogSearchRequest { selection: None, text: text.into(), offset }).unwrap()
}

#[test]
fn a_match_may_span_writes_with_another_tasks_output_between() {
    let mut log = Records::new([(1, "fine\nan Err"), (2, "or in two\n"), (1, "OR here\nfine\n")]);
    let found = find(&mut log, "error", 0).lines;
    assert_eq!((text(&found), found[0].offset), ("an ErrOR here".into(), 8));
}

#[test]
fn a_line_that_is_drawn_again_and_again_is_found_once() {
    let mut log = Records::new([(0, "\rloss 3\rloss 2"), (0, "\rloss 1"), (0, "\nlast loss\n")]);
    let found = find(&mut log, "loss", 0).lines;
    assert_eq!(found.chunks(1).map(text).collect::<Vec<_>>(), ["loss 3", "last loss"]);
}

#[test]
fn a_search_goes_on_where_it_stopped() {
    let lines: String = (0..150).map(|number| format!("x{number}\n")).collect();
    let mut log = Records::new([(0, &*lines)]);
    let first = find(&mut log, "x", 0);
    let rest = find(&mut log, "x", first.next_offset.unwrap());
    assert_eq!((text(&first.lines) + &text(&rest.lines), rest.next_offset), (lines.replace('\n', ""), None));
}
