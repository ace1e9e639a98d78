//! The forms of one pattern, such as a needless `lseek` and a needless `fstat`.
//!
//! A candidate is shown as its most common form and a count. That count must be true of the calls
//! that are shown, so the other forms are counted apart.

use cordon_model::Syscall;
use cordon_model::syscalls::{Candidate, Form, Summary};

use super::totals::PatternTotals;

/// Takes the lesser forms out of the candidate's occurrences, and lists them.
pub fn count_apart(candidate: &mut Candidate, totals: &PatternTotals, summary: &Summary) {
    // A cause counts requests, commits or children, whichever calls each of them took.
    let is_cause = totals.delays.is_some();
    if is_cause && candidate.occurrences <= fewest_made(&candidate.sequence, summary) {
        return;
    }

    let scale = candidate.occurrences as f64 / totals.occurrences.max(1) as f64;
    let form = |(occurrences, sequence): (u64, &Vec<Syscall>)| Form {
        sequence: sequence.iter().map(|call| call.name().into()).collect(),
        occurrences: (occurrences as f64 * scale).round() as u64,
    };
    let mut forms = totals.sequences.sorted().map(form);
    if let Some(main) = forms.next() {
        candidate.occurrences = main.occurrences.max(1);
    }
    candidate.other_forms = forms.filter(|form| form.occurrences > 0).collect();

    // One call may serve many occurrences, as one wait may serve many requests.
    let mut frequent = candidate.sequence.clone();
    frequent.retain(|name| made(name, summary) >= candidate.occurrences);
    if frequent.is_empty() {
        candidate.occurrences = fewest_made(&candidate.sequence, summary);
    } else {
        candidate.sequence = frequent;
    }
}

/// How often the call was made. One that a filter has hidden sets no limit.
fn made(name: &str, summary: &Summary) -> u64 {
    let row = summary.calls.iter().find(|row| row.name == name);
    row.map_or(u64::MAX, |row| row.count)
}

fn fewest_made(sequence: &[String], summary: &Summary) -> u64 {
    let counts = sequence.iter().map(|name| made(name, summary));
    counts.min().unwrap_or(u64::MAX)
}
