//! What happens on an attachment, as `log`, the service's log and `--notify` tell it.
//!
//! An [`Event`] serialises to their JSON, whose keys are a promise to scripts.

mod view;

use std::time::SystemTime;

use serde::Serialize;
pub use view::View;

use crate::error::shell_word;
use crate::report::flood::FloodReport;
use crate::report::watch::News;

#[derive(Clone, Serialize)]
pub struct Event {
    pub time: String,
    pub interface: String,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum What {
    Limited { rule: String, source: String, direction: &'static str, monitor: bool },
    Banned { rule: String, source: String, seconds: f64, monitor: bool },
    FloodStart(FloodReport),
    FloodEnd(FloodReport),
    Changed { changes: Vec<String> },
    QuotaUsed { rule: String, quota: u64, monitor: bool },
    ReloadFailed { error: String },
}

impl From<News> for What {
    fn from(news: News) -> Self {
        match news {
            News::Began(flood) => Self::FloodStart(flood),
            News::Ended(flood) => Self::FloodEnd(flood),
        }
    }
}

pub fn time_now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn monitor_note(is_monitored: bool) -> &'static str {
    if is_monitored { " (monitor: nothing is dropped)" } else { "" }
}

impl Event {
    pub fn now(interface: &str, what: What) -> Self {
        Self { time: time_now(), interface: interface.to_owned(), what }
    }

    /// For people: a headline, and for a flood its details.
    pub fn sentences(&self) -> Vec<String> {
        let of_rule = |flood: &FloodReport, lines: Vec<String>| {
            lines.iter().map(|line| format!("rule {}: {line}", flood.rule)).collect()
        };
        vec![match &self.what {
            What::FloodStart(flood) => {
                return of_rule(flood, flood.as_rates(&shell_word(&self.interface)));
            }
            What::FloodEnd(flood) => return of_rule(flood, flood.as_sums(None)),
            What::Limited { rule, source, monitor, .. } => {
                format!("rule {rule}: {source} is being limited{}", monitor_note(*monitor))
            }
            What::Banned { rule, source, seconds, monitor } => {
                let length = crate::report::text::time_left(*seconds);
                format!("rule {rule}: {source} is banned for {length}{}", monitor_note(*monitor))
            }
            What::QuotaUsed { rule, quota, monitor } => {
                let quota = indicatif::DecimalBytes(*quota);
                format!("rule {rule}: its quota of {quota} is used up{}", monitor_note(*monitor))
            }
            What::Changed { changes } => changes.join("; "),
            What::ReloadFailed { error } => error.clone(),
        }]
    }
}
