use std::io::{BufWriter, Write, stdout};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::DecimalBytes;
use serde::Serialize;
use serde_json::Value;

use super::flags::Interface;
use crate::error::{shell_word, suggestion};
use crate::kernel::Attachment;
use crate::policy::{Period, Rule, rule_name};
use crate::report::text::{CsvText, table};
use crate::serve::{self, period_of};

/// Print each rule's bytes in this calendar period and in the one before. It needs `shaper serve --config`
#[derive(Args)]
pub struct Usage {
    #[command(flatten)]
    interface: Interface,
    /// Only this rule
    rule: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print CSV, for a billing system
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// The fields of [`RuleUsage`].
const CSV_HEADER: &str =
    "name,bytes,out_bytes,quota,over,period,since,previous_bytes,previous_out_bytes";

#[derive(Serialize)]
pub(super) struct RuleUsage {
    name: String,
    pub bytes: u64,
    pub out_bytes: u64,
    pub quota: Option<u64>,
    pub over: bool,
    pub period: Period,
    pub since: String,
    previous_bytes: u64,
    previous_out_bytes: u64,
}

impl RuleUsage {
    pub fn of(usage: &serve::Usage, name: &str, rule: &Rule) -> Self {
        let (period, quota) = (period_of(rule), rule.quota.map(|it| it.bytes));
        let [[bytes, out_bytes], [previous_bytes, previous_out_bytes]] = usage.of(name, period);
        let since = usage.since(period).map(|day| day.to_string()).unwrap_or_default();
        let over = quota.is_some_and(|quota| bytes + out_bytes >= quota);
        Self {
            name: name.into(),
            bytes,
            out_bytes,
            quota,
            over,
            period,
            since,
            previous_bytes,
            previous_out_bytes,
        }
    }

    fn cells(self) -> Vec<String> {
        let size = |bytes| DecimalBytes(bytes).to_string();
        let quota = self
            .quota
            .map(|quota| format!("{}{}", if self.over { "over " } else { "" }, size(quota)));
        let before = size(self.previous_bytes + self.previous_out_bytes);
        let period = format!("{} from {}", self.period.name(), self.since);
        vec![
            self.name,
            period,
            size(self.bytes),
            size(self.out_bytes),
            quota.unwrap_or_default(),
            before,
        ]
    }
}

impl Usage {
    pub fn run(self) -> Result<()> {
        let attachment = Attachment::open(&self.interface.name)?;
        let usage = serve::usage_of(&attachment)?.with_context(|| {
            format!(
                "only the service counts usage: start `shaper serve {} --config FILE`",
                shell_word(&attachment.name())
            )
        })?;
        let (all, only) =
            (&attachment.current().rules, self.rule.as_deref().map(rule_name).transpose()?);
        if let Some(name) = only.as_ref().filter(|name| !all.contains_key(*name)) {
            bail!(
                "{attachment} has no rule {name}: {}",
                suggestion(name, &Vec::from_iter(all.keys().map(String::as_str)))
            );
        }
        let wanted = all.iter().filter(|(name, _)| only.as_ref().is_none_or(|it| it == *name));
        let rules = Vec::from_iter(wanted.map(|(name, rule)| RuleUsage::of(&usage, name, rule)));
        let mut output = BufWriter::new(stdout().lock());
        if self.json {
            writeln!(
                output,
                "{}",
                serde_json::json!({ "interface": attachment.name(), "rules": rules })
            )?;
        } else if self.csv {
            writeln!(output, "{CSV_HEADER}")?;
            for rule in rules {
                let fields = serde_json::to_value(rule)?;
                let cell = |column| match &fields[column] {
                    Value::Null => String::new(),
                    Value::String(text) => CsvText(text).to_string(),
                    other => other.to_string(),
                };
                writeln!(output, "{}", Vec::from_iter(CSV_HEADER.split(',').map(cell)).join(","))?;
            }
        } else {
            let header = ["RULE", "PERIOD", "IN", "OUT", "QUOTA", "THE ONE BEFORE"];
            writeln!(output, "{}", table(&header, 2, rules.into_iter().map(RuleUsage::cells)))?;
        }
        Ok(output.flush()?)
    }
}
