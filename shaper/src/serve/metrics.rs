//! Prometheus metrics. No source gets a series, so a flood cannot add any.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use anyhow::Result;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use shaper_common::abi::Direction;

use super::site::Site;
use crate::kernel::Attachment;
use crate::report::{Counts, FleetReport, Report, RuleCounts};

type Labels<'a> = [(&'a str, &'a str)];

#[derive(Default)]
struct Page(BTreeMap<String, MetricFamily>);

impl Page {
    /// As Prometheus' convention has it, a name that ends in `_total` is a counter's.
    fn add(&mut self, name: &str, help: &str, labels: &Labels, value: u64) {
        self.add_real(name, help, labels, value as f64);
    }

    fn add_real(&mut self, name: &str, help: &str, labels: &Labels, value: f64) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        let family = self.0.entry(name.to_owned()).or_default();
        family.set_name(format!("shaper_{name}"));
        family.set_help(help.to_owned());
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.mut_metric().push(metric);
    }

    /// `prefix` and `whose` tell an interface's counts from a rule's.
    fn add_counts(&mut self, prefix: &str, whose: &str, labels: &Labels, counts: &Counts) {
        let tallies = [
            ("passed", "passed", counts.passed),
            ("delayed", "passed after a wait in a queue", counts.delayed),
            ("would_drop", "passed only because of monitor mode", counts.would_drop),
        ];
        for (name, what, tally) in tallies {
            self.add(
                &format!("{prefix}{name}_packets_total"),
                &format!("Packets {whose} {what}."),
                labels,
                tally.packets,
            );
            self.add(
                &format!("{prefix}{name}_bytes_total"),
                &format!("Bytes {whose} {what}."),
                labels,
                tally.bytes,
            );
        }
        for (reason, packets) in counts.drop_reasons.iter() {
            let labels = [labels, &[("reason", reason)]].concat();
            self.add(
                &format!("{prefix}dropped_packets_total"),
                &format!("Packets {whose} dropped."),
                &labels,
                packets,
            );
        }
        self.add(
            &format!("{prefix}dropped_bytes_total"),
            &format!("Bytes {whose} dropped."),
            labels,
            counts.dropped.bytes,
        );
    }

    fn add_fleet(&mut self, labels: &Labels, fleet: &FleetReport) {
        for (name, help, value) in [
            ("connected", "Whether the fleet's store answers.", fleet.connected.into()),
            ("members", "Members that report to the store, this one included.", fleet.members),
            (
                "silent_members",
                "Members that have stopped reporting, and keep an equal share.",
                fleet.silent,
            ),
            ("differing_rules", "Rules that another member has otherwise.", fleet.differing_rules),
            ("failures_total", "Reports that the store did not answer.", fleet.failures),
            ("ignored_values_total", "Values in the store that made no sense.", fleet.ignored),
        ] {
            self.add(&format!("fleet_{name}"), help, labels, value);
        }
        let help = "How long the store took over its latest answer.";
        self.add_real("fleet_round_trip_seconds", help, labels, fleet.round_trip);
    }

    fn add_report(&mut self, interface: (&str, &str), mut report: Report, most_rules: usize) {
        let labels = &[interface];
        self.add(
            "interface_info",
            "The mode that shaper runs in.",
            &[interface, ("mode", report.mode)],
            1,
        );
        self.add_counts("", "that the interface", labels, &report.counts);
        self.add_counts("out_", "going out that the interface", labels, &report.out);
        for member in report.interfaces.iter().filter(|it| it.name != interface.1) {
            let labels = &[interface, ("member", &member.name)];
            for (fate, tally) in [("passed", member.passed), ("dropped", member.dropped)] {
                for (unit, count) in [("packets", tally.packets), ("bytes", tally.bytes)] {
                    let help = format!("Incoming {unit} that one interface of a set has {fate}.");
                    self.add(&format!("member_{fate}_{unit}_total"), &help, labels, count);
                }
            }
        }
        for (group, way) in
            report.groups.iter().flat_map(|it| report.directions().map(move |way| (it, way)))
        {
            let (labels, prefix) =
                (&[interface, ("group", &group.name)], way.pick(["group_", "group_out_"]));
            self.add_counts(
                prefix,
                way.pick(["that the group's rules", "going out that the group's rules"]),
                labels,
                &group.going(way).counts,
            );
            let help = "Whether the group's total dropped or delayed a frame in the last second.";
            self.add(
                &format!("{prefix}total_rate_reached"),
                help,
                labels,
                group.is_full(way).into(),
            );
            if way == Direction::In {
                let labels = &[
                    labels[0],
                    labels[1],
                    ("parent", group.parent.as_deref().unwrap_or_default()),
                ];
                self.add(
                    "group_rules",
                    "The rules at any depth below the group.",
                    labels,
                    group.rules as u64,
                );
            }
        }
        self.add("rules", "Rules, the built-in ones included.", labels, report.rules.len() as u64);
        // A new rule gets the lowest free id: that of a removed rule, or else one after all others.
        report.rules.sort_by_key(|rule| rule.id);
        self.add(
            "rules_without_series",
            "Rules past --metrics-rules, which count only in the interface's series.",
            labels,
            report.rules.len().saturating_sub(most_rules) as u64,
        );
        for rule in report.rules.iter().take(most_rules) {
            let labels = &[interface, ("rule", &rule.name)];
            for way in report.directions() {
                let (prefix, whose, total) = match way {
                    Direction::In => ("rule_", "that the rule", "total"),
                    Direction::Out => ("out_rule_", "going out that the rule", "out-total"),
                };
                self.add_counts(prefix, whose, labels, &rule.going(way).counts);
                let RuleCounts { fleet_share, warmed, .. } = *rule.going(way);
                for (name, what, part) in [
                    ("fleet_share_ratio", "this member of the fleet may pass", fleet_share),
                    ("warmed_ratio", "its warm-up has reached", warmed),
                ] {
                    let help = format!("The part of the rule's {total} rate that {what}.");
                    part.inspect(|&part| {
                        self.add_real(&format!("{prefix}{name}"), &help, labels, part)
                    });
                }
                if let Some(is_reached) = rule.going(way).total_reached {
                    self.add(
                        &format!("{prefix}total_rate_reached"),
                        &format!(
                            "Whether the rule's {total} rate refused a frame in the last second."
                        ),
                        labels,
                        is_reached.into(),
                    );
                }
            }
        }
        self.add(
            "cookies_sent_total",
            "SYNs that were answered with a challenge or a cookie.",
            labels,
            report.cookies.sent,
        );
        self.add(
            "cookies_accepted_total",
            "Senders that proved their address.",
            labels,
            report.cookies.accepted,
        );
        self.add(
            "truncated_total",
            "DNS queries that were told to use TCP.",
            labels,
            report.truncated,
        );
        report.fleet.inspect(|fleet| self.add_fleet(labels, fleet));
        let (table, queue) = (report.table, report.queue.unwrap_or_default());
        self.add(
            "banned_sources",
            "Sources under an automatic ban.",
            labels,
            report.bans.len() as u64,
        );
        self.add(
            "table_capacity_entries",
            "The size of the source table.",
            labels,
            table.capacity.into(),
        );
        self.add(
            "table_used_entries",
            "Entries of the source table that hold a source.",
            labels,
            table.used.into(),
        );
        self.add(
            "table_evictions_total",
            "Sources that made way for others.",
            labels,
            table.evictions,
        );
        self.add(
            "table_untracked_packets_total",
            "Packets whose source had no entry.",
            labels,
            table.untracked,
        );
        self.add("queue_waiting_packets", "Packets waiting in queues.", labels, queue.waiting);
        self.add(
            "queue_dropped_packets_total",
            "Delayed packets that fq dropped.",
            labels,
            queue.dropped,
        );
        self.add(
            "trial_pending",
            "Whether a change is on trial.",
            labels,
            report.trial_ends_in.is_some().into(),
        );
    }
}

pub(super) fn render(site: &Site) -> Result<String> {
    let mut page = Page::default();
    page.add(
        "build_info",
        "The release of shaper that serves these metrics.",
        &[("version", env!("CARGO_PKG_VERSION"))],
        1,
    );
    if let Some(reloads) = *site.reloads() {
        page.add(
            "config_last_reload_successful",
            "Whether the policy file, as it is now, is in force.",
            &[],
            reloads.is_current.into(),
        );
        page.add(
            "config_last_reload_success_timestamp_seconds",
            "When the policy file was last put in force.",
            &[],
            reloads.last_success_seconds,
        );
        page.add(
            "config_reload_failures_total",
            "Times that the policy file could not be read or put in force.",
            &[],
            reloads.failures,
        );
        page.add(
            "state_saved",
            "Whether the service could write its state.",
            &[],
            reloads.is_saved.into(),
        );
    }
    let told = &site.notifications;
    for (outcome, count) in
        [("delivered", &told.delivered), ("failed", &told.failed), ("skipped", &told.skipped)]
    {
        let help = "Events that were due to the program of --notify.";
        page.add(
            "notifications_total",
            help,
            &[("outcome", outcome)],
            count.load(Ordering::Relaxed),
        );
    }
    for name in site.interfaces()? {
        let report = Attachment::open_deciding(&name).and_then(|attachment| attachment.report(0));
        // A pattern may have no interface for the time being, and that is no fault.
        if report.is_err() && site.is_idle_pattern(&name) {
            continue;
        }
        page.add(
            "attached",
            "Whether shaper is attached to the interface.",
            &[("interface", &name)],
            report.is_ok().into(),
        );
        if let Ok(report) = report {
            page.add_report(("interface", &name), report, site.metrics_rules);
        }
    }
    Ok(TextEncoder::new().encode_to_string(&page.0.into_values().collect::<Vec<_>>())?)
}
