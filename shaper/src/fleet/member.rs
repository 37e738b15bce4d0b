//! One interface's round with the store.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use shaper_common::abi::{Fleet, Nanos};

use super::bans::Bans;
use super::disputes::Disputes;
use super::exchange::{LEASE, LONGEST_KEEP, Report, Server};
use super::heavy::Heavy;
use super::shared_rules::SharedRules;
use super::table_scan::TableScan;
use super::totals::Totals;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, LinkHooks, Lock, Part, clock};

/// How long the others leave a member its equal share after it has died, and after it has said that it
/// stops. Its program may well be running still, and passing that much.
const KEPT_AFTER_DEATH: Duration = LONGEST_KEEP;
pub const KEPT_AFTER_STOP: Duration = Duration::from_mins(1);
/// The name of the lock that a member holds.
const JOB: &str = "fleet";
const WARNINGS_APART_NS: u64 = 60_000_000_000;

pub struct Member {
    attachment: Attachment,
    /// The same until the machine reboots, so that a new `serve` gets the seat of the last.
    id: String,
    shared: SharedRules,
    scan: TableScan,
    totals: Totals,
    heavy: Heavy,
    bans: Bans,
    wants_policy: bool,
    disputes: Disputes,
    /// When each kind of warning may next be given.
    next_warnings: HashMap<&'static str, Nanos>,
    _lock: Lock,
}

/// A round that the store did not answer.
pub struct Unanswered(pub anyhow::Error);

/// Gives an interface that was a member its whole totals again, unless some `serve` still has it in a fleet.
pub fn leave(attachment: &Attachment) -> Result<()> {
    let store = &attachment.store;
    if store.fleet().members.get() != 0
        && let Some(_lock) = Lock::try_for(&attachment.key(), JOB)?
    {
        store.leave_fleet()?;
        log::info!("{attachment} has left its fleet, and has its whole totals again");
    }
    Ok(())
}

impl Member {
    /// None if shaper is not on the interface.
    pub fn join(link: &Link) -> Result<Option<Self>> {
        let Some(attachment) = Attachment::find(link)? else { return Ok(None) };
        let lock = Lock::try_for(&attachment.key(), JOB)?.with_context(|| {
            format!("another `shaper serve --fleet` has {attachment}: stop it first")
        })?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read this machine's boot id")?;
        let namespace = Link::namespace()?;
        let shared = SharedRules::of(attachment.current());
        let mut member = Self {
            id: format!("{} {namespace} {}", boot.trim(), attachment.name()),
            scan: TableScan::new(attachment.store.table.capacity()),
            totals: Totals::default(),
            heavy: Heavy::default(),
            bans: Bans::new(&shared),
            wants_policy: true,
            disputes: Disputes::default(),
            next_warnings: HashMap::new(),
            _lock: lock,
            shared,
            attachment,
        };
        // Demand is the difference between two readings.
        let Self { attachment, shared, scan, totals, .. } = &mut member;
        attachment
            .store
            .meters()
            .inspect(|it| drop(totals.claims(shared, it, &scan.take(it, shared))))?;
        member.note_service(false);
        Ok(Some(member))
    }

    /// Whether the interface still runs on the maps that this has open.
    pub fn is_current(&self, link: &Link) -> bool {
        LinkHooks::on(link).is_ok_and(|it| it.program_id() == Some(self.attachment.program_id))
    }

    fn status(&self) -> &Fleet {
        self.attachment.store.fleet()
    }

    /// Tells readers that `serve` is running, and how its last round went.
    pub fn note_service(&self, is_connected: bool) {
        self.status().served_until.set(clock::now().plus(LEASE.as_nanos() as u64));
        self.status().is_connected.set(is_connected.into());
    }

    pub fn note_failure(&self) {
        self.note_service(false);
        self.status().failures.raise(1);
    }

    pub fn note_stop(&self) {
        self.status().served_until.set(clock::now());
    }

    /// `kept` replaces the usual time for which the member keeps its seat.
    pub async fn round(
        &mut self,
        server: &mut Server,
        kept: Option<Duration>,
    ) -> Result<Result<(), Unanswered>> {
        let store = &mut self.attachment.store;
        store.reread()?;
        if store.state.current.edition(Part::Rules) != self.shared.edition {
            self.shared = SharedRules::of(&store.state.current);
            self.bans.follow(&self.shared);
        }
        let (store, shared) = (&self.attachment.store, &self.shared);
        let (status, readings) = (store.fleet(), store.meters().readings()?);
        let snapshot = store.meters().snapshot(&readings);
        let (mut findings, sent) = (self.scan.take(&snapshot, shared), snapshot.now);
        let answered = status.answered_until.get().0.checked_sub(LEASE.as_nanos() as u64);
        let report = Report {
            member: self.id.clone(),
            keep_ms: kept.unwrap_or(KEPT_AFTER_DEATH).as_millis() as u64,
            unanswered_ms: answered.map_or(0, |then| sent.0.saturating_sub(then) / 1_000_000),
            seats: status.members.get() + status.silent.get(),
            digest: shared.digest,
            policy: self.wants_policy.then(|| serde_json::json!(shared.digests).to_string()),
            claims: self.totals.claims(shared, &snapshot, &findings),
            sources: self.heavy.offers(shared, &mut findings, status.members.get()),
            bans: self.bans.news(shared, &findings, sent),
            cursor: self.bans.cursor.clone(),
        };
        let asked = clock::now();
        let answer = match server.exchange(&report).await {
            Ok(answer) => answer,
            Err(error) => return Ok(Err(Unanswered(error))),
        };
        let now = clock::now();
        self.totals.enter(shared, &snapshot, &report.claims, &answer.grants, now);
        self.heavy.set_weights(&store.table, &findings, &report.sources, &answer);
        let roomless =
            self.bans.enter(shared, store.admitter(&shared.compiled), &report.bans, &answer);
        status.answered_until.set(sent.plus(LEASE.as_nanos() as u64));
        status.round_trip_ns.set(now.0 - asked.0);
        status.members.set(answer.members.max(1));
        status.silent.set(answer.silent);
        self.wants_policy = answer.wants_policy;
        self.note_service(true);

        let spoilt = self.disputes.fetch(server, self.shared.digest, &answer.digests).await;
        let ignored = answer.ignored + spoilt;
        self.disputes.mark(&self.shared, &self.attachment)?;
        self.status().ignored.raise(ignored);
        if ignored > 0 {
            self.warn("nonsense", "the fleet's store held values that make no sense, and they are ignored: see who else writes to it");
        }
        if roomless > 0 {
            self.warn(
                "room",
                "the table has no room for some of the fleet's bans: raise --max-sources",
            );
        }
        Ok(Ok(()))
    }

    fn warn(&mut self, kind: &'static str, text: &str) {
        let (next, now) = (self.next_warnings.entry(kind).or_default(), clock::now());
        if now >= *next {
            *next = now.plus(WARNINGS_APART_NS);
            log::warn!("{}: {text}", self.attachment);
        }
    }
}
