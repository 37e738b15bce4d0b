use anyhow::{Result, ensure};
use clap::Args;

use crate::doctor::{self, Finding, Grade};
use crate::kernel::Target;
use crate::policy::counted;

/// Check what this kernel and driver can do, and say how to mend what they cannot. Changes nothing
#[derive(Args)]
pub struct Doctor {
    /// The network interface
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let links = self
            .interface
            .as_deref()
            .map(|word| Target::named(word)?.all_links())
            .transpose()?
            .unwrap_or_default();
        let mut findings = doctor::machine()?;
        for link in &links {
            if links.len() > 1 {
                findings.push(Finding::good("interface", link.to_string()));
            }
            findings.extend(doctor::interface(link, &links)?);
        }
        for Finding { grade, subject, text, mend } in &findings {
            let grade = match grade {
                Grade::Good => "ok",
                Grade::Note => "note",
                Grade::Caution => "warn",
                Grade::Fatal => "FAIL",
            };
            out!("{grade:5} {subject:11} {text}\n")?;
            mend.as_ref().map_or(Ok(()), |mend| out!("{:17} mend: {mend}\n", ""))?;
        }
        let fatal = findings.iter().filter(|finding| finding.grade == Grade::Fatal).count();
        ensure!(
            fatal == 0,
            "{} shaper from working",
            counted(fatal, "problem keeps", "problems keep")
        );
        Ok(())
    }
}
