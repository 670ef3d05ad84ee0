//! Wording shared by messages.

/// Quotes text that a user gave, shortened and with control characters escaped.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 200;
    let mut out = String::from("'");
    for c in text.chars().take(SHOWN) {
        if c.is_control() {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    if text.chars().nth(SHOWN).is_some() {
        out.push('…');
    }
    out + "'"
}

/// Appends `text` with the control characters escaped that could act on a terminal.
pub fn push_printable(out: &mut String, text: &str) {
    let is_harmful = |c: char| c.is_control() && c != '\t' && c != '\n';
    for piece in text.split_inclusive(is_harmful) {
        match piece.chars().next_back().filter(|last| is_harmful(*last)) {
            Some(last) => {
                let digit = |shift: u32| char::from_digit(last as u32 >> shift & 15, 16);
                out.push_str(&piece[..piece.len() - last.len_utf8()]);
                out.extend(['\\', 'x'].into_iter().chain(digit(4)).chain(digit(0)));
            }
            None => out.push_str(piece),
        }
    }
}

/// A name as one word of a command that a message suggests. Names hold no NUL.
pub fn for_shell(name: &str) -> String {
    shlex::try_quote(name).unwrap_or_default().into()
}

/// "1 tick", "2,000 ticks", "3 processes".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let digits = count.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    let plural = match digits.as_str() {
        "1" => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{plural}", Vec::from_iter(groups).join(","))
}

/// "1st", "22nd"; and from the end, "last" and "2nd last".
pub fn ordinal(place: i64) -> String {
    let suffix = match (place % 10, place % 100) {
        _ if place == -1 => return "last".into(),
        _ if place < 0 => return ordinal(-place) + " last",
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{place}{suffix}")
}

/// The known word that `typed` most resembles, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(64).collect::<String>().to_lowercase();
    known
        .into_iter()
        .map(|word| {
            let lower = word.to_lowercase();
            let city = lower.rsplit('/').next().unwrap_or(&lower);
            let likeness = |other| strsim::normalized_damerau_levenshtein(&typed, other);
            (likeness(&lower).max(likeness(city) - 0.01), word)
        })
        .filter(|(likeness, _)| *likeness >= 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

pub fn no_limit(group: &str) -> String {
    let group = quoted(group);
    format!("group {group} has no limit, so its runs wait; add App(limits={{{group}: 4}})")
}

/// The line of a traceback that says what happened. An exception group ends in a ruled line.
pub fn last_line(error: &str) -> &str {
    // An exception's message may have several lines, of which the first names its type.
    let after_frames = error.rsplit_once("\n  File \"").map_or("", |(_, rest)| rest);
    let is_flush_left = |line: &&str| line.starts_with(|first: char| !first.is_whitespace());
    if let Some(line) = after_frames.lines().skip(1).find(is_flush_left) {
        return line.trim_end();
    }
    let mut lines = error.rsplit('\n').map(|line| line.trim().trim_start_matches("| "));
    lines.find(|line| !line.trim_matches(['+', '-']).is_empty()).unwrap_or_default()
}

/// Fits an error in the store. The end of a traceback says the most, so the middle goes.
pub fn storable_error(error: &str) -> String {
    const LIMIT: usize = 16 * 1024;
    const CUT: &str = "\n[…]\n";
    // PostgreSQL text cannot hold NUL.
    let error = error.replace('\0', "\\0");
    if error.len() <= LIMIT {
        return error;
    }
    let keep = (LIMIT - CUT.len()) / 2;
    let head = (0..=keep).rev().find(|at| error.is_char_boundary(*at));
    let tail = (error.len() - keep..).find(|at| error.is_char_boundary(*at));
    [&error[..head.unwrap_or(0)], CUT, &error[tail.unwrap_or(0)..]].concat()
}
