//! What a consolidation rule implements, and what it registers.

use cordon_analysis::{FileId, ResolvedCall, RunFacts};
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, ProcessId, ThreadId};

use super::candidate::CandidateMaker;
use super::compound::CompoundAdvice;
use super::context::RuleContext;
use super::dispatch::WantedCalls;
use super::exchanges::ExchangeEvent;
use super::ranking::UnexplainedCalls;
use super::totals::PatternTotals;

/// Any program has a few occurrences of most patterns while it starts.
pub const MIN_OCCURRENCES: u64 = 10;

/// Finds one pattern in the calls. The `_done` methods are for dropping what it keeps; they are
/// also called after lost calls.
pub trait ConsolidationRule: Send {
    fn call(&mut self, _call: &ResolvedCall, _context: &mut RuleContext) {}

    /// Is given in place of calls to a rule that is defined [`RuleDefinition::for_exchanges`].
    fn traffic(&mut self, _traffic: &ExchangeEvent, _context: &mut RuleContext) {}

    /// A rule that leaves this out keeps nothing by file, and is not told again.
    fn file_done(&mut self, _file: FileId, context: &mut RuleContext) {
        context.interest.in_closed_files = false;
    }

    fn thread_done(&mut self, _thread: ThreadId, _context: &mut RuleContext) {}
    fn process_done(&mut self, _process: ProcessId) {}

    /// For a rule that finds several distinct patterns, and so keeps their totals itself.
    fn own_totals(&self, _all_calls: u64) -> Vec<&PatternTotals> {
        Vec::new()
    }

    /// Whether each occurrence waits far longer than its calls work. Where a log has no times, the
    /// calls alone then cannot show that the pattern is negligible.
    fn is_a_long_wait(&self) -> bool {
        false
    }

    /// Whether the CPU time that the fix saves is time that the thread would not spend waiting
    /// instead.
    fn saving_is_progress(&self) -> bool {
        true
    }

    /// Amends a candidate in the light of the whole run, or withdraws it. The verdict and the shares
    /// are worked out afterwards.
    fn review(&self, candidate: Candidate, _run: RunFacts) -> Option<Candidate> {
        Some(candidate)
    }

    /// For a rule that can make its candidates only once all the others have been judged.
    fn catch_rest(&self, _maker: &CandidateMaker, _rest: &UnexplainedCalls) -> Vec<Candidate> {
        Vec::new()
    }
}

/// A built-in rule's name and wording, and how to make one.
pub struct RuleDefinition {
    /// As reports, policy files and calibrations have it.
    pub name: &'static str,
    /// `{bytes}` stands for what the average call moves, and `{each}` for the average delay.
    pub(super) problem: &'static str,
    pub(super) min_occurrences: u64,
    pub(super) compound: Option<CompoundAdvice>,
    pub(super) wants: WantedCalls,
    pub(super) new: fn() -> Box<dyn ConsolidationRule>,
}

impl RuleDefinition {
    pub(super) const fn of<R: ConsolidationRule + Default + 'static>(
        name: &'static str,
        problem: &'static str,
    ) -> Self {
        Self {
            name,
            problem,
            min_occurrences: MIN_OCCURRENCES,
            compound: None,
            wants: WantedCalls::ALL,
            new: || Box::<R>::default(),
        }
    }

    /// Gives the rule no calls, but what the tracker of exchanges makes of them.
    pub(super) const fn for_exchanges(mut self) -> Self {
        self.wants.exchanges = true;
        self
    }

    /// Spares the rule all calls but those of these families, and those of [`Self::for_calls`].
    pub(super) const fn for_ops(mut self, ops: &'static [Op]) -> Self {
        self.wants.ops = ops;
        self
    }

    /// Spares the rule all calls but those with these names, and those of [`Self::for_ops`].
    pub(super) const fn for_calls(mut self, names: &'static [&'static str]) -> Self {
        self.wants.names = names;
        self
    }
}
