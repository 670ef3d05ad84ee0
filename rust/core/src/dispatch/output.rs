//! What an attempt has written: its head and its tail, in bounded memory.

use crate::text::counted;

/// How many bytes are kept of each end.
const END: usize = 32 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    head: String,
    /// It grows to twice `END` before its start is dropped, so that each write is cheap.
    tail: String,
    dropped: u64,
}

impl Output {
    pub fn push(&mut self, mut text: &str) {
        if self.tail.is_empty() {
            let (start, rest) = text.split_at(boundary(text, END.saturating_sub(self.head.len())));
            self.head.push_str(start);
            text = rest;
        }
        if self.tail.len() + text.len() > 2 * END {
            let from_text = boundary(text, text.len().saturating_sub(END));
            let from_tail =
                boundary(&self.tail, (self.tail.len() + text.len()).saturating_sub(END));
            self.dropped += (from_tail + from_text) as u64;
            self.tail.drain(..from_tail);
            text = &text[from_text..];
        }
        self.tail.push_str(text);
    }

    pub fn size(&self) -> usize {
        self.head.len() + self.tail.len().min(END)
    }

    /// As it is stored, with a line in place of what was cut.
    pub fn text(&self) -> String {
        let start = boundary(&self.tail, self.tail.len().saturating_sub(END));
        let cut = match self.dropped + start as u64 {
            0 => String::new(),
            bytes => format!("\n[… {} cut …]\n", counted(bytes, "byte")),
        };
        // PostgreSQL text cannot hold NUL.
        [&self.head, &cut, &self.tail[start..]].concat().replace('\0', "\u{FFFD}")
    }
}

/// The first boundary between characters at or after `at`.
fn boundary(text: &str, at: usize) -> usize {
    (at..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_and_the_tail_are_kept_however_the_text_arrives() {
        for (length, piece) in
            [(10, 3), (2 * END, 1_000), (2 * END + 1, 7), (9 * END, 5), (9 * END, 5 * END)]
        {
            let whole = String::from_iter((0..length).map(|n| char::from(b'a' + (n % 26) as u8)));
            let mut output = Output::default();
            whole.as_bytes().chunks(piece).for_each(|it| output.push(str::from_utf8(it).unwrap()));
            let expected = match length.saturating_sub(2 * END) {
                0 => whole,
                cut => {
                    let cut = counted(cut as u64, "byte");
                    format!("{}\n[… {cut} cut …]\n{}", &whole[..END], &whole[length - END..])
                }
            };
            assert!(output.text() == expected, "{length} bytes, {piece} at a time");
        }
    }

    #[test]
    fn no_character_is_split() {
        let mut output = Output::default();
        (0..END).for_each(|_| output.push("€€"));
        assert_eq!(output.text().replace('€', ""), "\n[… 131,073 bytes cut …]\n");
    }
}
