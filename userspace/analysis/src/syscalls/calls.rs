//! Totals for each system call.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use cordon_model::syscalls::SyscallRow;
use cordon_model::{Call, CallTotal, Syscall, errno_name};
use hdrhistogram::Histogram;

use super::by_syscall::BySyscall;

/// Percentiles are right to within 1%.
const SIGNIFICANT_DIGITS: u8 = 2;

struct SyscallTotals {
    name: Cow<'static, str>,
    count: u64,
    /// Unknown, like the time, once some calls were only counted.
    errors: Option<u64>,
    time_ns: Option<u64>,
    errnos: BTreeMap<i32, u64>,
    durations: Histogram<u64>,
    max_ns: Option<u64>,
}

/// The totals of each system call. There is one entry for each name, whatever the ABI.
#[derive(Default)]
pub struct CallTable {
    indexes: BySyscall<usize>,
    totals: Vec<SyscallTotals>,
}

impl CallTable {
    pub fn add_call(&mut self, call: &Call) {
        let totals = self.entry(call.syscall);
        let errno = call.errno();
        let errors = if errno.is_some() { 1 } else { 0 };
        // A call that never returned adds no time. One that returned with no duration is from a log
        // that has none, so the total becomes unknown.
        let time_ns = match call.result {
            None => call.duration_ns.or(Some(0)),
            Some(_) => call.duration_ns,
        };
        totals.add(1, Some(errors), time_ns);

        if let Some(errno) = errno {
            *totals.errnos.entry(errno).or_default() += 1;
        }
        if let Some(duration_ns) = call.duration_ns {
            totals.max_ns = totals.max_ns.max(call.duration_ns);
            if totals.durations.record(duration_ns).is_err() {
                totals.durations.saturating_record(duration_ns);
            }
        }
    }

    pub fn add_total(&mut self, total: CallTotal) {
        self.entry(total.syscall)
            .add(total.count, total.errors, total.time_ns);
    }

    fn entry(&mut self, syscall: Syscall) -> &mut SyscallTotals {
        let index = *self.indexes.get_or_insert_with(syscall, || {
            let name = syscall.name();
            if let Some(index) = self.totals.iter().position(|known| known.name == name) {
                return index;
            }
            self.totals.push(SyscallTotals::new(syscall));
            self.totals.len() - 1
        });
        &mut self.totals[index]
    }

    /// The most frequent first. Each of `in_flight` adds one to its count.
    pub fn rows(&self, in_flight: &[Syscall]) -> Vec<SyscallRow> {
        let mut by_name: BTreeMap<_, _> = self
            .totals
            .iter()
            .map(|totals| (totals.name.clone(), totals.row()))
            .collect();
        for &syscall in in_flight {
            let row = by_name
                .entry(syscall.name())
                .or_insert_with(|| SyscallTotals::new(syscall).row());
            row.count = row.count.saturating_add(1);
        }
        let mut rows: Vec<_> = by_name.into_values().collect();
        rows.sort_by_key(|row| Reverse(row.count));
        rows
    }
}

impl SyscallTotals {
    fn new(syscall: Syscall) -> Self {
        Self {
            name: syscall.name(),
            count: 0,
            errors: Some(0),
            time_ns: Some(0),
            errnos: BTreeMap::new(),
            durations: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"),
            max_ns: None,
        }
    }

    fn add(&mut self, count: u64, errors: Option<u64>, time_ns: Option<u64>) {
        let sum = |known: Option<u64>, more: Option<u64>| Some(known?.saturating_add(more?));
        self.count = self.count.saturating_add(count);
        self.errors = sum(self.errors, errors);
        self.time_ns = sum(self.time_ns, time_ns);
    }

    fn row(&self) -> SyscallRow {
        let quantile = |share| {
            self.max_ns
                .map(|max_ns| self.durations.value_at_quantile(share).min(max_ns))
        };
        let name =
            |errno: i32| errno_name(errno).map_or_else(|| format!("errno {errno}"), String::from);
        SyscallRow {
            name: self.name.to_string(),
            count: self.count,
            errors: self.errors,
            time_ns: self
                .time_ns
                .filter(|&time_ns| time_ns > 0 || self.max_ns.is_some()),
            p50_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            max_ns: self.max_ns,
            errnos: self
                .errnos
                .iter()
                .map(|(&errno, &count)| (name(errno), count))
                .collect(),
        }
    }
}
