//! Turns an entry, as `journalctl -o json` writes it, into an event.

use std::borrow::Cow;

use glob::Pattern;

use headgate_data::event::{Event, json, time};

const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "target", "device", "mount", "automount", "swap", "timer", "path", "slice", "scope"];

/// The units whose entries are wanted.
pub(super) struct Units(Vec<Pattern>);

impl Units {
    /// As in `journalctl --unit`, a name may be a glob, and a plain one without a type is a service.
    pub fn new(names: &[String]) -> Result<Units, String> {
        let pattern = |name: &String| {
            if name.starts_with('/') {
                return Err(format!("`{name}` is a path; give its unit's name, such as `home.mount` for `/home`"));
            }
            let has_type = name.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
            let whole =
                if has_type || name.contains(['*', '?', '[']) { name.clone() } else { format!("{name}.service") };
            Pattern::new(&whole).map_err(|error| format!("`{name}` is not a glob: {}", error.msg))
        };
        names.iter().map(pattern).collect::<Result<_, _>>().map(Units)
    }

    pub fn include(&self, entry: Entry) -> bool {
        let names = [entry.unit(), entry.text("_SYSTEMD_UNIT"), entry.text("_SYSTEMD_SLICE")];
        names.iter().flatten().any(|name| self.0.iter().any(|pattern| pattern.matches(name)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a>(pub Event<'a>);

/// The bytes of a value that is written as a list of numbers, which `journalctl` does for all but printable text.
fn bytes_of(value: &[u8]) -> Option<Vec<u8>> {
    value.starts_with(b"[").then(|| serde_json::from_slice(value).ok())?
}

impl<'a> Entry<'a> {
    fn text(self, name: &str) -> Option<Cow<'a, str>> {
        self.0.field(name).and_then(json::string_body).map(json::unescape)
    }

    fn number(self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }

    pub fn cursor(self) -> Option<Cow<'a, str>> {
        self.text("__CURSOR")
    }

    /// The unit that the entry is about. Any program can set these fields, so they count only from systemd or root.
    fn unit(self) -> Option<Cow<'a, str>> {
        let by_manager = self.text("UNIT").filter(|_| self.number("_PID") == Some(1));
        let by_root = self.text("COREDUMP_UNIT").or_else(|| self.text("OBJECT_SYSTEMD_UNIT"));
        by_manager.or(by_root.filter(|_| self.number("_UID") == Some(0))).or_else(|| self.text("_SYSTEMD_UNIT"))
    }

    /// Appends the event, and returns in how many of its values bytes were replaced that are not UTF-8.
    pub fn write(self, out: &mut Vec<u8>) -> u64 {
        let mut writer = Writer { out, replaced: 0 };
        writer.out.push(b'{');
        let times = ["_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP"];
        if let Some(instant) = times.into_iter().find_map(|name| time::calendar(self.number(name)?)) {
            writer.key("timestamp");
            time::write_json(instant, writer.out);
        }
        writer.key("message");
        writer.message(self.0.field("MESSAGE").unwrap_or(b"\"\""));
        let (unit, host) = (self.unit(), self.text("_HOSTNAME"));
        let (priority, pid) = (self.number("PRIORITY"), self.number("_PID"));
        writer.text("unit", unit.as_deref());
        writer.number("priority", priority);
        writer.text("host", host.as_deref());
        writer.number("pid", pid);
        writer.key("fields");
        writer.out.push(b'{');
        for (name, value) in self.0.members() {
            let is_written = match &*name {
                "MESSAGE" => true,
                "PRIORITY" => priority.is_some(),
                "_HOSTNAME" => host.is_some(),
                "_PID" => pid.is_some(),
                "_SYSTEMD_UNIT" => unit.is_some() && self.text("_SYSTEMD_UNIT") == unit,
                // The others that start so say where the entry lies in the journal's files.
                _ => name.starts_with("__") || name == "_SOURCE_REALTIME_TIMESTAMP",
            };
            if !is_written {
                writer.key(&name);
                writer.value(value);
            }
        }
        writer.out.extend_from_slice(b"}}");
        writer.replaced
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    replaced: u64,
}

impl Writer<'_> {
    fn key(&mut self, name: &str) {
        if !self.out.ends_with(b"{") {
            self.out.push(b',');
        }
        json::write_string(self.out, name);
        self.out.push(b':');
    }

    fn text(&mut self, name: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.key(name);
            json::write_string(self.out, text);
        }
    }

    fn number(&mut self, name: &str, number: Option<i64>) {
        if let Some(number) = number {
            self.key(name);
            json::write_integer(self.out, number);
        }
    }

    fn decoded<'v>(&mut self, value: &'v [u8]) -> Cow<'v, str> {
        let Some(bytes) = bytes_of(value) else { return json::as_text(value) };
        let text = String::from_utf8_lossy(&bytes);
        self.replaced += u64::from(matches!(text, Cow::Owned(_)));
        text.into_owned().into()
    }

    /// The values of a field that the entry has more than once.
    fn repeats(value: &[u8]) -> Option<Vec<&[u8]>> {
        matches!(value, [b'[', rest @ ..] if !rest.trim_ascii_start().first().is_some_and(u8::is_ascii_digit))
            .then(|| json::items(value).collect())
    }

    /// `message` is always text, so several messages are joined as lines.
    fn message(&mut self, value: &[u8]) {
        let text = match Writer::repeats(value) {
            Some(all) => all.into_iter().map(|one| self.decoded(one)).collect::<Vec<_>>().join("\n").into(),
            None => self.decoded(value),
        };
        json::write_string(self.out, &text);
    }

    fn value(&mut self, value: &[u8]) {
        if !value.starts_with(b"[") {
            self.out.extend_from_slice(value);
        } else if let Some(all) = Writer::repeats(value) {
            let texts: Vec<_> = all.into_iter().map(|one| self.decoded(one)).collect();
            json::write_value(self.out, &texts);
        } else {
            let text = self.decoded(value);
            json::write_string(self.out, &text);
        }
    }
}
