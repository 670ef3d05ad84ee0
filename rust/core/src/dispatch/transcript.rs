//! A command's two streams of bytes, as text to keep and as lines that are safe to show.

use super::output::Output;
use crate::text::push_printable;

/// A longer line is shown in pieces, so that output with no newline takes bounded memory.
const LONGEST_LINE: usize = 64 * 1024;

#[derive(Default)]
struct Stream {
    /// The start of a character whose other bytes have not come.
    undecoded: Vec<u8>,
    unfinished_line: String,
    /// Whether the last line ended in a carriage return, which a newline may complete.
    follows_return: bool,
}

pub struct Transcript {
    label: String,
    streams: [Stream; 2],
    kept: Output,
}

impl Transcript {
    pub fn new(name: &str) -> Transcript {
        Transcript {
            label: format!("{name}: "),
            streams: Default::default(),
            kept: Output::default(),
        }
    }

    /// Returns the new text, and the lines that it completes. Empty `bytes` end the stream.
    pub fn feed(&mut self, is_stderr: bool, bytes: &[u8]) -> (String, String) {
        let (stream, label) = (&mut self.streams[usize::from(is_stderr)], &self.label);
        let text = stream.decode(bytes);
        self.kept.push(&text);
        let mut shown = String::with_capacity(text.len() * 2);
        let mut show = |start: &mut String, end: &str| {
            shown.push_str(label);
            push_printable(&mut shown, start);
            push_printable(&mut shown, end);
            shown.push('\n');
            start.clear();
        };
        for piece in text.split_inclusive(['\n', '\r']) {
            let follows_return =
                std::mem::replace(&mut stream.follows_return, piece.ends_with('\r'));
            match piece.strip_suffix(['\n', '\r']) {
                Some("") if follows_return => {}
                Some(end) => show(&mut stream.unfinished_line, end),
                None => stream.unfinished_line.push_str(piece),
            }
        }
        if stream.unfinished_line.len() > if bytes.is_empty() { 0 } else { LONGEST_LINE } {
            show(&mut stream.unfinished_line, "");
        }
        (text, shown)
    }

    /// The head and the tail of both streams together.
    pub fn text(&self) -> String {
        self.kept.text()
    }
}

impl Stream {
    fn decode(&mut self, bytes: &[u8]) -> String {
        self.undecoded.extend_from_slice(bytes);
        let length = self.undecoded.len();
        let is_cut_short = |start: &usize| {
            str::from_utf8(&self.undecoded[*start..])
                .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        let cut = (length.saturating_sub(3)..length).find(is_cut_short);
        let whole = cut.filter(|_| !bytes.is_empty()).unwrap_or(length);
        let text = String::from_utf8_lossy(&self.undecoded[..whole]).into_owned();
        self.undecoded.drain(..whole);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_whole_and_harmless_however_the_bytes_arrive() {
        let bytes = b"caf\xc3\xa9\r\n\n10%\r20%\r\x1b[2J\xff\nend\xe2\x82";
        for piece in 1..bytes.len() {
            let mut transcript = Transcript::new("x");
            let pieces = bytes.chunks(piece).chain([&[][..]]);
            let shown = String::from_iter(pieces.map(|it| transcript.feed(false, it).1));
            let expected = "x: café\nx: \nx: 10%\nx: 20%\nx: \\x1b[2J\u{FFFD}\nx: end\u{FFFD}\n";
            assert_eq!(shown, expected, "{piece} at a time");
            assert_eq!(transcript.text(), String::from_utf8_lossy(bytes));
        }
    }
}
