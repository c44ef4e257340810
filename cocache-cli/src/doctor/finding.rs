//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(into = "&str")]
pub enum Check {
    Connection,
    Scripts,
    Rights,
    Events,
    Latency,
    Server,
    Eviction,
    Memory,
    Persistence,
    Buffers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Level {
    Ok,
    /// It can cost hits or a safeguard, or it could not be checked.
    Warning,
    /// Caches do not work, or can be left stale, or data can be lost.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub level: Level,
    /// Which master, if there are several.
    pub server: Option<String>,
    pub message: String,
    pub remedy: Option<String>,
}

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        Finding {
            check: self,
            level: Level::Ok,
            server: None,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, remedy: Some(remedy.into()), ..self.ok(message) }
    }

    pub fn problem(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Problem, ..self.warning(message, remedy) }
    }
}

impl Finding {
    pub fn lines(&self) -> Vec<String> {
        let (level, check): (&str, &str) = (self.level.into(), self.check.into());
        let server = self.server.as_ref().map(|server| format!("{server}: ")).unwrap_or_default();
        let remedy = self.remedy.iter().map(|remedy| format!("{:<9}{:<13}{remedy}", "", "remedy:"));
        [format!("{level:<9}{check:<13}{server}{}", self.message)]
            .into_iter()
            .chain(remedy)
            .collect()
    }
}

impl From<Check> for &str {
    fn from(check: Check) -> Self {
        match check {
            Check::Connection => "connection",
            Check::Scripts => "scripts",
            Check::Rights => "rights",
            Check::Events => "events",
            Check::Latency => "latency",
            Check::Server => "server",
            Check::Eviction => "eviction",
            Check::Memory => "memory",
            Check::Persistence => "persistence",
            Check::Buffers => "buffers",
        }
    }
}

impl From<Level> for &str {
    fn from(level: Level) -> Self {
        match level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Problem => "problem",
        }
    }
}
