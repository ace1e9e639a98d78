//! Candidates in words, for the text and HTML reports. Every string made here is safe for a
//! terminal.

use cordon_model::snapshot::Cost;
use cordon_model::syscalls::{CallSite, Candidate, Snippet, Verdict};
use cordon_model::{Frame, Snapshot, printable};
use serde::Serialize;

use crate::core::table::with_pid;
use crate::core::units::{percent, share, time};

/// Of files, processes and parts.
const LISTED: usize = 3;
const LISTED_SITES: usize = 2;
const LISTED_CALLERS: usize = 2;
/// A call site, process or part with less than this share is left to the JSON.
const LEAST_SITE_SHARE: f64 = 0.03;
/// So is a form of a pattern that is rarer than this, beside the main one.
const LEAST_FORM_SHARE: f64 = 0.2;

pub const NOTHING_PAYS: &str = "No change to its system calls was found that would pay.";

/// One candidate, ready to be laid out.
#[derive(Serialize)]
pub struct CandidateText {
    pub rule: String,
    pub pattern: String,
    pub verdict: Verdict,
    /// It may be worth a change, so a brief report has it.
    pub is_shown: bool,
    pub saving: String,
    pub advice: String,
    pub snippets: Vec<Snippet>,
    pub places: Vec<PlaceText>,
}

/// Where a candidate's calls are made: `at` a call site, `on` files or `in` processes. Or the
/// lesser patterns that it `includes`.
#[derive(Serialize)]
pub struct PlaceText {
    pub label: &'static str,
    pub text: String,
}

pub fn findings(snapshot: &Snapshot) -> Vec<CandidateText> {
    let finding = |candidate: &Candidate| CandidateText {
        rule: printable(&candidate.rule),
        pattern: printable(&pattern(candidate)),
        verdict: candidate.verdict,
        is_shown: candidate.verdict.is_worth_showing(),
        saving: saving(candidate, snapshot.syscalls.total_calls()),
        advice: printable(&candidate.advice),
        snippets: candidate.snippets.iter().map(snippet).collect(),
        places: places(candidate, snapshot.syscalls.processes.len() > 1),
    };
    snapshot.syscalls.candidates.iter().map(finding).collect()
}

/// Its main form, and the next, each with its own count.
fn pattern(candidate: &Candidate) -> String {
    let form = |sequence: &[String], times: u64| match times {
        1 => format!("{}, once", sequence.join(" -> ")),
        _ => format!("{}, {times} times", sequence.join(" -> ")),
    };
    let mut text = form(&candidate.sequence, candidate.occurrences);
    let least_times = LEAST_FORM_SHARE * candidate.occurrences as f64;
    if let Some(next) = candidate.other_forms.first()
        && next.occurrences as f64 >= least_times
    {
        text += &format!("; {}", form(&next.sequence, next.occurrences));
    }
    text
}

/// What the savings rest on.
pub fn basis(snapshot: &Snapshot) -> Option<String> {
    let Cost {
        run_ns,
        cpu_ns,
        syscall_cpu_ns,
        calibrated_on,
        ..
    } = &snapshot.cost;
    let in_calls = time((*syscall_cpu_ns)?);
    let untraced = match (*run_ns, *cpu_ns) {
        (Some(run_ns), Some(cpu_ns)) => format!(
            "Untraced: about {}, and {} of CPU.",
            time(run_ns),
            time(cpu_ns),
        ),
        (Some(_), None) => format!("Untraced, these calls take {in_calls} of CPU."),
        (None, _) => "strace slows each call, so CPU savings are modelled.".into(),
    };
    Some(match calibrated_on {
        Some(host) => format!("{untraced} Costs are as calibrated on {}.", printable(host)),
        None => format!("{untraced} Costs are defaults; `cordon calibrate` measures this host's."),
    })
}

fn snippet(snippet: &Snippet) -> Snippet {
    let safe_line = |line: &str| printable(&line.replace('\t', "    ")) + "\n";
    Snippet {
        language: printable(&snippet.language),
        code: snippet.code.lines().map(safe_line).collect(),
    }
}

fn saving(candidate: &Candidate, all_calls: u64) -> String {
    let calls_saved = candidate.calls_saved;
    let calls = format!(
        "{calls_saved} calls ({} of all)",
        share(calls_saved, all_calls.max(calls_saved))
    );
    let saves = |verb: &str| match &candidate.condition {
        Some(condition) => format!("If {}, it {}", printable(condition), verb.to_lowercase()),
        None => verb.into(),
    };

    match (candidate.verdict, time_saved(candidate)) {
        (Verdict::NoGain, _) => format!("Would not pay: it could save {calls}, but no time."),
        (Verdict::Negligible, Some(saved)) => format!("Not worth it: saves only {saved}."),
        (Verdict::Negligible, None) => format!("Not worth it: takes only {}.", spent(candidate)),
        (_, Some(saved)) if candidate.share_of_run.is_some() || calls_saved == 0 => {
            format!("{} about {saved}.", saves("Saves"))
        }
        (_, Some(saved)) => format!("{} {calls} and about {saved}.", saves("Saves")),
        (_, None) if candidate.at_stake_ns() == 0 => format!("{} {calls}.", saves("Could save")),
        (_, None) => format!("Takes {}; no saving is promised.", spent(candidate)),
    }
}

/// The run time that a fix saves or, if that is unknown or far less, the CPU time.
fn time_saved(candidate: &Candidate) -> Option<String> {
    let of = |whole: &str, share: Option<f64>| {
        share.map_or(String::new(), |share| {
            format!(", {} of {whole}", percent(share))
        })
    };
    let of_cpu = candidate.time_saved_ns.map(|saved_ns| {
        format!(
            "{} of CPU{}",
            time(saved_ns),
            of("its CPU time", candidate.share_of_cpu)
        )
    });
    let Some(wall_saved_ns) = candidate.wall_saved_ns else {
        return of_cpu;
    };
    let of_run = format!(
        "{}{}",
        time(wall_saved_ns),
        of("the run", candidate.share_of_run)
    );
    match of_cpu {
        Some(of_cpu) if candidate.time_saved_ns > Some(wall_saved_ns.saturating_mul(2)) => {
            Some(format!("{of_cpu}, and {of_run}"))
        }
        _ => Some(of_run),
    }
}

fn spent(candidate: &Candidate) -> String {
    match candidate.wall_spent_ns {
        Some(wall_ns) if wall_ns >= candidate.time_spent_ns => time(wall_ns),
        _ => format!("{} of CPU", time(candidate.time_spent_ns)),
    }
}

fn places(candidate: &Candidate, has_many_processes: bool) -> Vec<PlaceText> {
    let place = |label, text: String| PlaceText {
        label,
        text: printable(&text),
    };

    let mut places = Vec::new();
    for site in candidate.call_sites.iter().take(LISTED_SITES) {
        if site.share >= LEAST_SITE_SHARE {
            places.push(place("at", describe(site)));
        }
    }
    if !candidate.files.is_empty() {
        places.push(place("on", first_few(&candidate.files)));
    }
    if has_many_processes && let Some(heaviest) = candidate.processes.first() {
        let least_calls = LEAST_SITE_SHARE * heaviest.calls as f64;
        let names: Vec<_> = candidate
            .processes
            .iter()
            .filter(|process| process.calls as f64 >= least_calls)
            .map(|process| with_pid(&process.comm, process.pid))
            .collect();
        places.push(place("in", first_few(&names)));
    }
    let least_ns = LEAST_SITE_SHARE * candidate.time_spent_ns as f64;
    let mut parts = Vec::new();
    for part in &candidate.parts {
        if part.time_spent_ns as f64 >= least_ns {
            parts.push(format!("{} ({} calls)", part.rule, part.calls));
        }
    }
    if !parts.is_empty() {
        places.push(place("includes", first_few(&parts)));
    }
    places
}

fn first_few(names: &[String]) -> String {
    if names.len() > LISTED {
        names[..LISTED].join(", ") + ", ..."
    } else {
        names.join(", ")
    }
}

fn describe(site: &CallSite) -> String {
    let callers: Vec<_> = site
        .callers
        .iter()
        .take(LISTED_CALLERS)
        .map(|caller| caller.function.as_str())
        .collect();
    let from = if callers.is_empty() {
        String::new()
    } else {
        format!(", from {}", callers.join(" < "))
    };
    let share = if site.share < 1.0 {
        format!(" ({:.0}%)", 100.0 * site.share)
    } else {
        String::new()
    };
    let note = if site.frame.function == Frame::INTERPRETED {
        ". The JVM's perf map names only compiled methods; -Xcomp compiles them all"
    } else {
        ""
    };
    format!("{}{share}{from}{note}", site.frame)
}
