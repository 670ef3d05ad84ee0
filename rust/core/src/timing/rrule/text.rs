//! A recurrence as iCalendar text: read as files and widgets write it, and written one way.

use chrono::{NaiveDate, NaiveDateTime};

use super::pattern::Pattern;
use super::{Listed, Recurrence, Rrule};
use crate::error::Checked;
use crate::text::quoted;
use crate::time::Time;
use crate::timing::civil::{date, day_of};
use crate::timing::zone::{DAY, Zone};

const LONGEST: usize = 1_000_000;
const PROPERTIES: [&str; 7] = ["DTSTART", "RRULE", "RDATE", "EXDATE", "EXRULE", "BEGIN", "END"];

#[derive(Debug, Clone)]
struct Stamp {
    /// As it is written.
    civil: i64,
    is_date: bool,
    /// Its TZID, or "UTC".
    zone: Option<String>,
}

#[derive(Debug, Default)]
pub struct Text {
    start: Option<Stamp>,
    parts: Option<Vec<(String, String)>>,
    added: Vec<Stamp>,
    left_out: Vec<Stamp>,
}

impl Text {
    pub fn parse(text: &str) -> Checked<Text> {
        if text.len() > LONGEST {
            return Err("a recurrence is 1,000,000 bytes at most".into());
        }
        let (mut read, mut inside) = (Text::default(), Vec::new());
        for line in lines(text) {
            let (head, value) = split_property(&line);
            let name = head.split(';').next().unwrap_or_default().trim().to_uppercase();
            let stamps = || value.split(',').map(|it| Stamp::parse(it, parameter(head, "TZID")));
            match name.as_str() {
                "BEGIN" => inside.push(value.trim().to_uppercase()),
                "END" => drop(inside.pop()),
                _ if inside.iter().any(|it| it == "VTIMEZONE" || it == "VALARM") => {}
                "RRULE" => read.add_rule(value)?,
                "DTSTART" if read.start.is_some() => {
                    return Err("it has more than one DTSTART; give one event".into());
                }
                "DTSTART" => read.start = stamps().next().transpose()?,
                "RDATE" => read.added.extend(stamps().collect::<Checked<Vec<_>>>()?),
                "EXDATE" => read.left_out.extend(stamps().collect::<Checked<Vec<_>>>()?),
                "EXRULE" => return Err("RFC 5545 has no EXRULE; use EXDATE, or a calendar".into()),
                _ if !inside.is_empty() || ["DTEND", "DURATION", "SUMMARY"].contains(&&*name) => {}
                _ => {
                    return Err(format!(
                        "{} is not understood; the lines are RRULE, DTSTART, EXDATE and RDATE",
                        quoted(&line)
                    ));
                }
            }
        }
        if read.parts.is_none() && read.added.is_empty() {
            return Err("it needs a rule, such as 'FREQ=WEEKLY;BYDAY=TU;BYHOUR=9'".into());
        }
        Ok(read)
    }

    fn add_rule(&mut self, text: &str) -> Checked<()> {
        let mut parts = Vec::new();
        for part in text.split(';').filter(|part| !part.trim().is_empty()) {
            let unusable = || format!("{} is not of the form NAME=value", quoted(part));
            let (name, value) = part.split_once('=').ok_or_else(unusable)?;
            match name.trim().to_uppercase() {
                // Older versions of rrule.js put these into the rule.
                name if name == "DTSTART" => {
                    self.start = Some(Stamp::parse(value, parameter(text, "TZID"))?);
                }
                name if name == "TZID" => {}
                name => parts.push((name, value.trim().to_uppercase())),
            }
        }
        match self.parts.replace(parts) {
            Some(_) => Err("it has more than one RRULE; give each a schedule of its own".into()),
            None => Ok(()),
        }
    }

    /// The zone that DTSTART names, given the schedule's own `timezone` option.
    pub fn zone(&self, option: Option<Zone>) -> Checked<Option<Zone>> {
        let Some(name) = self.start.as_ref().and_then(|it| it.zone.as_deref()) else {
            return Ok(option);
        };
        match (zone_named(name), option) {
            (Ok(own), Some(option)) if own != option && own != Zone::UTC => Err(format!(
                "its DTSTART is in {}, but timezone is {}; keep one",
                own.name(),
                option.name()
            )),
            (_, Some(option)) => Ok(Some(option)),
            (own, None) => own.map(Some),
        }
    }

    /// `start` stands in for a missing DTSTART.
    pub fn into_recurrence(self, zone: Zone, start: Option<Time>) -> Checked<Recurrence> {
        let start_zone = self.start.as_ref().and_then(|it| it.zone.clone());
        let civil = |stamp: &Stamp| -> Checked<i64> {
            // The schedule's zone stands in for a TZID of DTSTART that is not an IANA name.
            let own = match stamp.zone.as_deref().filter(|_| !stamp.is_date).map(zone_named) {
                Some(Err(_)) if stamp.zone == start_zone => None,
                own => own.transpose()?.filter(|own| *own != zone),
            };
            Ok(own.map_or(stamp.civil, |own| zone.civil(own.resolve(stamp.civil).earliest())))
        };
        let start = (self.start.as_ref().map(civil).transpose()?)
            .or(start.map(|start| zone.civil(start.seconds())));
        let mut rule = self.parts.as_deref().map(Rrule::from_parts).transpose()?;
        let until = self.parts.iter().flatten().find(|(name, _)| name == "UNTIL");
        if let (Some(rule), Some((_, until))) = (&mut rule, until) {
            let until = Stamp::parse(until, None)?;
            rule.until = Some(civil(&until)? + if until.is_date { DAY - 1 } else { 0 });
        }

        let mut listed = Listed::default();
        listed.added.extend(start.filter(|_| rule.is_none()));
        for stamp in &self.added {
            let time = start.filter(|_| stamp.is_date).map_or(0, |start| start.rem_euclid(DAY));
            listed.added.push(civil(stamp)? + time);
        }
        for stamp in &self.left_out {
            match stamp.is_date {
                true => listed.days_left_out.push(stamp.civil.div_euclid(DAY)),
                false => listed.left_out.push(civil(stamp)?),
            }
        }
        Recurrence::new(rule, start, listed)
    }
}

impl Stamp {
    fn parse(text: &str, zone: Option<&str>) -> Checked<Stamp> {
        // An RDATE may be a period, which starts before its slash.
        let plain = text.split('/').next().unwrap_or_default().trim().to_uppercase();
        let plain = plain.replace(['-', ':'], "");
        let (plain, zone) = plain.strip_suffix('Z').map_or((&*plain, zone), |it| (it, Some("UTC")));
        let is_date = plain.len() == 8;
        let civil = match is_date {
            true => NaiveDate::parse_from_str(plain, "%Y%m%d").map(|date| day_of(date) * DAY),
            false => NaiveDateTime::parse_from_str(plain, "%Y%m%dT%H%M%S%.f")
                .map(|time| time.and_utc().timestamp()),
        };
        let civil = civil.ok().filter(|civil| *civil > Time::MIN.seconds());
        let usage = || format!("{} is no time; write one as 20270105T090000", quoted(text));
        Ok(Stamp { civil: civil.ok_or_else(usage)?, is_date, zone: zone.map(String::from) })
    }
}

fn zone_named(name: &str) -> Checked<Zone> {
    Zone::named(name).map_err(|_| {
        format!("TZID {} is not an IANA name; say which zone it is with timezone", quoted(name))
    })
}

/// Unfolds long lines, and splits those that hold several properties.
fn lines(text: &str) -> Vec<String> {
    let starts_property = |text: &str| {
        let name = &text[..text.find([':', ';']).unwrap_or(0)];
        PROPERTIES.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let given = || text.trim_start_matches('\u{FEFF}').lines().filter(|it| !it.trim().is_empty());
    let margin = given().map(indent).min().unwrap_or(0);
    let mut unfolded: Vec<String> = Vec::new();
    for line in given() {
        let is_new = starts_property(line.trim_start()) || line.trim_start().starts_with("FREQ=");
        match unfolded.last_mut() {
            Some(last) if indent(line) > margin && !is_new => last.push_str(line.trim_start()),
            _ => unfolded.push(line.trim_start().into()),
        }
    }
    let mut lines: Vec<String> = Vec::new();
    for line in &unfolded {
        let may_split = starts_property(line) || split_property(line).0 == "RRULE";
        for (at, word) in line.split_whitespace().enumerate() {
            match lines.last_mut() {
                Some(last) if at > 0 && !(may_split && starts_property(word)) => {
                    last.extend([" ", word]);
                }
                _ => lines.push(word.into()),
            }
        }
    }
    lines
}

/// The name with its parameters, and the value. A rule may come without its name.
fn split_property(line: &str) -> (&str, &str) {
    if line.find(['=', ':', ';']).is_some_and(|at| line[at..].starts_with('=')) {
        return ("RRULE", line);
    }
    let mut is_quoted = false;
    let is_end = |c: char| {
        is_quoted ^= c == '"';
        c == ':' && !is_quoted
    };
    line.split_once(is_end).unwrap_or((line, ""))
}

fn parameter<'a>(head: &'a str, wanted: &str) -> Option<&'a str> {
    let mut pairs = head.split(';').filter_map(|pair| pair.split_once('='));
    let found = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
    found.map(|(_, value)| value.trim().trim_matches('"'))
}

/// Every time is civil, and COUNT has become UNTIL.
pub(super) fn write(pattern: Option<&Pattern>, listed: &Listed) -> String {
    let day = |day: &i64| date(*day).format("%Y%m%d").to_string();
    let time = |civil: &i64| {
        let seconds = civil.rem_euclid(DAY);
        let clock = seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60;
        format!("{}T{clock:06}", day(&civil.div_euclid(DAY)))
    };
    let mut lines = Vec::new();
    if let Some(Pattern { start, rule, until, .. }) = pattern {
        let until = until.map(|until| format!(";UNTIL={}", time(&until.min(Time::MAX.seconds()))));
        lines.push(format!("DTSTART:{} RRULE:{rule}{}", time(start), until.unwrap_or_default()));
    }
    let left_out = listed.left_out.iter().map(time).chain(listed.days_left_out.iter().map(day));
    for (name, list) in
        [("RDATE", Vec::from_iter(listed.added.iter().map(time))), ("EXDATE", left_out.collect())]
    {
        lines.extend((!list.is_empty()).then(|| format!("{name}:{}", list.join(","))));
    }
    lines.join(" ")
}
