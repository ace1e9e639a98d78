//! Makes a candidate of a pattern's totals: what it costs, what a fix saves, and the advice.
//!
//! A policy may silence a rule in some function, and a runtime's own functions are always silent.
//! Only a sample of the calls have a stack, so such calls cannot be left out one by one. The totals
//! are scaled instead, by the share of the samples that is not silenced.

use std::cmp::Reverse;

use cordon_analysis::{Sites, path_text};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::syscalls::{CallSite, Candidate, ProcessShare, Snippet};
use cordon_model::time_text;

use super::compound::CompoundAdvice;
use super::fix::Fix;
use super::settings::Tuning;
use super::totals::{DelayTotals, PatternTotals, Saving};

/// Of call sites, processes and files.
const LISTED: usize = 5;
/// A file with less than this share of the heaviest one's calls is not worth a mention.
const LEAST_SHARE: f64 = 0.01;
/// A lesser fix is mentioned from this share of the calls or the time saved.
const MENTIONED_SHARE: f64 = 0.1;

/// What is needed to judge one rule's totals.
#[derive(Clone, Copy)]
pub struct CandidateMaker<'a> {
    pub rule: &'a str,
    pub problem: &'a str,
    pub compound: Option<CompoundAdvice>,
    pub tuning: &'a Tuning,
    pub costs: &'a Calibration,
    pub sites: &'a Sites,
    pub kept: KeptShare,
}

/// Of a rule's calls and of their time, the share that no other rule has taken over.
#[derive(Clone, Copy)]
pub struct KeptShare {
    pub of_calls: f64,
    pub of_time: f64,
}

impl KeptShare {
    /// For calls that are taken to cost the same.
    pub fn even(share: f64) -> Self {
        Self {
            of_calls: share,
            of_time: share,
        }
    }
}

/// A pattern's savings, fix by fix and in all.
struct RankedSavings {
    /// The largest first.
    by_fix: Vec<Saving>,
    calls: u64,
    time_ns: Option<f64>,
}

struct SampledSites {
    heaviest: Vec<CallSite>,
    unsilenced_share: f64,
}

impl CandidateMaker<'_> {
    /// `None` if the pattern is too rare.
    pub fn candidate(&self, totals: &PatternTotals) -> Option<Candidate> {
        let sites = self.sampled_sites(totals);
        let scaled =
            |value: f64, share: f64| (value * sites.unsilenced_share * share).round() as u64;
        let kept_count = |count: u64| scaled(count as f64, self.kept.of_calls);
        let kept_time = |time_ns: f64| scaled(time_ns, self.kept.of_time);
        let occurrences = kept_count(totals.occurrences);
        if occurrences < self.tuning.min_occurrences.max(1) {
            return None;
        }

        let savings = RankedSavings::of(totals);
        let best_fix = savings.by_fix.first()?.fix;
        let time_saved_ns = savings.time_ns.map(kept_time);
        let (advice, snippets) = self.advice(totals, &savings.mentioned_fixes());
        let delays = totals.delays.as_ref();
        let sequence = totals.sequence().iter();

        Some(Candidate {
            rule: self.rule.into(),
            fix: best_fix.name.into(),
            condition: best_fix.condition.map(Into::into),
            sequence: sequence.map(|syscall| syscall.name().into()).collect(),
            occurrences,
            calls_saved: kept_count(savings.calls),
            time_saved_ns,
            time_spent_ns: kept_time(totals.work_ns),
            wall_saved_ns: delays.and_then(DelayTotals::saved_ns).map(kept_time),
            wall_spent_ns: delays.map(DelayTotals::spent_ns).map(kept_time),
            advice,
            snippets,
            call_sites: sites.heaviest,
            processes: main_processes(totals),
            files: main_files(totals),
            ..Candidate::default()
        })
    }

    /// The problem and its remedies in words, and the code for any compound call among them.
    fn advice(&self, totals: &PatternTotals, fixes: &[&Fix]) -> (String, Vec<Snippet>) {
        let average_bytes = totals.bytes / totals.calls.max(1);
        let delayed_ns = totals
            .delays
            .as_ref()
            .map_or(0.0, |delays| delays.summed_ns);
        let average_ns = delayed_ns / totals.occurrences.max(1) as f64;
        let problem = self
            .problem
            .replace("{bytes}", &average_bytes.to_string())
            .replace("{each}", &time_text(average_ns as u64));
        let (on_compounds, snippets) = self
            .compound
            .and_then(|compound| compound.advise(self.rule, fixes, self.costs))
            .unwrap_or_default();

        let mut sentences = vec![problem];
        for (index, fix) in fixes.iter().enumerate() {
            let earlier = &fixes[..index];
            if earlier.iter().any(|other| other.advice == fix.advice) {
                continue;
            }
            sentences.push(fix.advice.into());
            // The candidate itself has the first fix's condition.
            if let Some(condition) = fix.condition
                && earlier
                    .first()
                    .is_some_and(|first| first.condition != fix.condition)
            {
                sentences.push(format!("That holds only if {condition}."));
            }
        }
        sentences.push(on_compounds);
        sentences.retain(|text| !text.is_empty());
        (sentences.join(" "), snippets)
    }

    fn sampled_sites(&self, totals: &PatternTotals) -> SampledSites {
        let mut unsilenced = Vec::new();
        let mut all_weight = 0;
        for (weight, &stack) in totals.stacks.sorted() {
            let Some(frames) = self.sites.get(stack) else {
                continue;
            };
            all_weight += weight;
            if !self.sites.is_runtimes_own(stack) && !self.tuning.silences_site(frames) {
                unsilenced.push((weight, stack));
            }
        }

        let unsilenced_weight: u64 = unsilenced.iter().map(|&(weight, _)| weight).sum();
        SampledSites {
            heaviest: self.sites.heaviest_lines(unsilenced, LISTED),
            unsilenced_share: match all_weight {
                0 => 1.0,
                _ => unsilenced_weight as f64 / all_weight as f64,
            },
        }
    }
}

impl RankedSavings {
    fn of(totals: &PatternTotals) -> Self {
        let mut by_fix = totals.savings.clone();
        for saving in &mut by_fix {
            saving.time_ns = saving.time_ns.map(|time_ns| time_ns.max(0.0));
        }
        by_fix.sort_by_key(|saving| {
            Reverse((saving.time_ns.map(|time_ns| time_ns as u64), saving.calls))
        });
        let known_times = by_fix.iter().filter_map(|saving| saving.time_ns);
        Self {
            calls: by_fix.iter().map(|saving| saving.calls).sum(),
            time_ns: known_times.reduce(|sum_ns, more_ns| sum_ns + more_ns),
            by_fix,
        }
    }

    fn mentioned_fixes(&self) -> Vec<&'static Fix> {
        let least_calls = MENTIONED_SHARE * self.calls as f64;
        let least_ns = self.time_ns.map(|time_ns| MENTIONED_SHARE * time_ns);
        self.by_fix
            .iter()
            .filter(|saving| saving.calls as f64 >= least_calls || saving.time_ns > least_ns)
            .map(|saving| saving.fix)
            .collect()
    }
}

fn main_processes(totals: &PatternTotals) -> Vec<ProcessShare> {
    let heaviest = totals.processes.sorted().take(LISTED);
    heaviest
        .map(|(calls, process)| ProcessShare {
            pid: process.pid,
            comm: process.comm.clone(),
            calls,
        })
        .collect()
}

fn main_files(totals: &PatternTotals) -> Vec<String> {
    let heaviest: Vec<_> = totals.files.sorted().take(LISTED).collect();
    let most_calls = heaviest.first().map_or(0, |&(calls, _)| calls);
    heaviest
        .into_iter()
        .filter(|&(calls, _)| calls as f64 >= LEAST_SHARE * most_calls as f64)
        .map(|(_, name)| path_text(name))
        .collect()
}
