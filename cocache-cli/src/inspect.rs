//! `cocache inspect`.

use anyhow::Result;
use cocache_redis::__admin::{Admin, Content, Entry, InputState, RecordInfo, TagState};
use serde_json::{Value, json};

use crate::{
    catalog::Catalog,
    deployment::Deployment,
    output::{Answer, Output, time},
    payload::Payload,
};

const EXAMPLES: &str = "\
It loads nothing and changes nothing. The exit code is 1 if the key holds nothing.

Examples:
  cocache inspect product 7
  cocache inspect product cocache:product:7
  cocache inspect product 7 --json | jq '.value | fromjson'";

const IS_A_MISS: &str = ", so this entry is a miss";

/// Shows what Redis holds for a key: a value and what it was made from, "missing", a lease or a fence
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// The cache's name
    cache: String,
    /// The key's text, such as `7` or `acme:7`, or the whole key as Redis shows it
    #[arg(allow_negative_numbers = true)]
    key: String,
}

/// Each fact once, for both forms of output.
struct Facts {
    json: Value,
    lines: Vec<String>,
}

impl Inspect {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let redis = deployment.connect().await?;
        let (admin, catalog) = (Admin::new(&redis), Catalog::read(&redis, deployment).await?);
        let (mut key, mut entry) = (String::new(), None);
        for prefix in catalog.prefixes(&self.cache)? {
            for reading in deployment.readings(&prefix, &self.key) {
                if entry.is_none() {
                    key = format!("{prefix}{reading}");
                    entry = admin.entry(&key).await?;
                }
            }
        }
        if entry.is_none() {
            catalog.check_cache(&self.cache)?;
        }

        let mut facts = Facts { json: json!({}), lines: Vec::new() };
        facts.add("key", admin.full_key(&key));
        facts.add("kind", entry.as_ref().map_or("nothing", |entry| kind(&entry.content)));
        if let Some(entry) = &entry {
            facts.add_time("ttl", entry.ttl);
            if let Some(record) = &entry.record {
                facts.add_record(record, &admin.tag_states(&record.tags).await?);
                facts.add_inputs(&admin, record, &admin.input_states(&record.dependencies).await?);
            }
            facts.add_content(entry);
        }
        output.print(&facts.json, facts.lines)?;
        Ok(entry.is_some().into())
    }
}

pub fn kind(content: &Content) -> &'static str {
    match content {
        Content::Value(_) => "value",
        Content::Missing => "missing",
        Content::Lease { .. } => "lease",
        Content::Fence { .. } => "fence",
        Content::Foreign(_) => "foreign",
    }
}

impl Facts {
    fn add(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        self.say(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        self.json[name] = value;
    }

    /// `None` is for ever.
    fn add_time(&mut self, name: &str, duration: Option<std::time::Duration>) {
        self.say(name, &duration.map_or_else(|| "for ever".to_owned(), time));
        self.json[format!("{name}_ms")] = json!(duration.map(|duration| duration.as_millis()));
    }

    fn say(&mut self, name: &str, text: &str) {
        self.lines.push(format!("{:<16}{text}", name.replace('_', " ")));
    }

    fn add_record(&mut self, record: &RecordInfo, states: &[TagState]) {
        self.add_time("age", Some(record.age));
        self.add_time("fresh_for", record.fresh_for);
        self.add("being_replaced", record.is_leased);
        if let Some(version) = record.schema_version {
            self.add("schema_version", version);
        }
        let mut tags = Vec::new();
        for ((tag, _), state) in record.tags.iter().zip(states) {
            let (state, meaning) = match state {
                TagState::Current => ("current", ""),
                TagState::Evicted => ("evicted", IS_A_MISS),
                TagState::Fenced => ("fenced", " by a write, so this entry is a miss"),
                TagState::Unproven => ("unproven", " until the next load, so this entry is a miss"),
            };
            self.say("tag", &format!("{tag} ({state}{meaning})"));
            tags.push(json!({ "tag": &**tag, "state": state }));
        }
        self.json["tags"] = tags.into();
    }

    fn add_inputs(&mut self, admin: &Admin, record: &RecordInfo, states: &[InputState]) {
        let mut inputs = Vec::new();
        for (input, state) in record.dependencies.iter().zip(states) {
            let key = [&*input.prefix, &input.key].concat();
            let (key, state, meaning) = match state {
                InputState::Current => (admin.full_key(&key), "current", String::new()),
                InputState::Changed => (admin.full_key(&key), "changed", IS_A_MISS.to_owned()),
                InputState::Gone => (admin.full_key(&key), "gone", IS_A_MISS.to_owned()),
                InputState::Elsewhere => {
                    (key, "unchecked", format!(", since it is in {}", input.store))
                }
            };
            self.say("made_from", &format!("{key} ({state}{meaning})"));
            inputs.push(json!({ "key": key, "state": state }));
        }
        self.json["made_from"] = inputs.into();
    }

    fn add_content(&mut self, entry: &Entry) {
        if matches!(entry.content, Content::Value(_) | Content::Missing) {
            let of_record = |it: &RecordInfo| if it.dependencies.is_empty() { 2 } else { 3 };
            self.add("format", entry.record.as_ref().map_or(1, of_record));
            self.say("size", &format!("{} bytes", entry.size));
            self.json["size_bytes"] = entry.size.into();
        }
        match &entry.content {
            Content::Value(bytes) => {
                let payload = Payload::new(bytes.as_deref().unwrap_or_default());
                self.add("encoding", payload.encoding);
                self.add("compressed", payload.is_compressed);
                self.add("value", payload.shown);
            }
            Content::Missing => {}
            Content::Lease { token, age } => {
                self.add("token", &**token);
                self.add_time("age", Some(*age));
            }
            Content::Fence { writers } => self.add("writers", *writers),
            Content::Foreign(kind) => self.add("redis_type", &**kind),
        }
    }
}
