//! Everything on standard output passes through here, so that stored text cannot drive a terminal.

use std::{
    fmt::Write as _,
    io::{self, Write},
    time::Duration,
};

use serde_json::Value;

/// What a command has found, as its exit code.
#[derive(Clone, Copy)]
pub enum Answer {
    Yes = 0,
    No = 1,
    Failed = 2,
}

impl From<bool> for Answer {
    fn from(is_yes: bool) -> Self {
        if is_yes { Self::Yes } else { Self::No }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Writes either `json` on one line, or the `lines`.
    pub fn print(self, json: &Value, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
        if self.json { write(&(json_text(json) + "\n")) } else { print_lines(lines) }
    }
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    write(&lines.into_iter().map(|line| printable(&line) + "\n").collect::<String>())
}

/// Writes a JSON object whose first member is a list that is too long to keep in memory.
pub struct JsonList {
    separator: &'static str,
}

impl JsonList {
    pub fn begin(name: &str) -> io::Result<Self> {
        write(&format!("{{{}:[", Value::from(name))).map(|()| Self { separator: "" })
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = Value>) -> io::Result<()> {
        let mut text = String::new();
        for item in items {
            text.extend([std::mem::replace(&mut self.separator, ","), &json_text(&item)]);
        }
        write(&text)
    }

    /// Adds a last member.
    #[expect(clippy::unused_self, reason = "it takes the list, so that nothing can follow")]
    pub fn end(self, name: &str, value: &Value) -> io::Result<()> {
        write(&format!("],{}:{}}}\n", Value::from(name), json_text(value)))
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// Control characters, and those that break a line or turn the direction of the text around.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with escapes, such as `\n` and `\u{1b}`, for what is unsafe.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// JSON itself escapes only the characters below the space.
fn json_text(value: &Value) -> String {
    let mut safe = String::new();
    for character in value.to_string().chars() {
        if is_unsafe(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// In whole seconds, unless it is shorter than one.
pub fn time(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded).to_string()
}

/// Such as `1 key` or `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Asks before something is destroyed. Where standard input is no terminal, the answer is yes.
pub fn confirm(question: &str) -> io::Result<bool> {
    if !io::IsTerminal::is_terminal(&io::stdin()) {
        return Ok(true);
    }
    eprint!("{} [y/N] ", printable(question));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    Ok(matches!(&*reply.trim().to_lowercase(), "y" | "yes"))
}
