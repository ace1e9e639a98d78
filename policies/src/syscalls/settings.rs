//! `[[consolidate]]` tables: thresholds, silences and the user's own sequences.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cordon_analysis::ProcessLabel;
use cordon_model::{Frame, Syscall};
use globset::GlobMatcher;
use serde::Deserialize;

use super::TABLES;
use super::rules::RULES;
use crate::core::file::{self, PolicyError, PolicyFile};

const EVERY_RULE: &str = "*";
const MAX_TABLES: usize = 1000;
const MAX_SEQUENCES: usize = 64;
const MAX_SEQUENCE_CALLS: usize = 32;
/// A run's first calls are held until it is long enough to count.
const MAX_MIN_RUN: usize = 4096;
const DEFAULT_SMALL_BYTES: u64 = 512;
const MAX_SMALL_BYTES: u64 = 32768;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Table")]
struct ConsolidateTable {
    rule: String,
    min_occurrences: Option<u64>,
    min_run: Option<usize>,
    small_bytes: Option<u64>,
    #[serde(default)]
    ignore: bool,
    process: Option<String>,
    path: Option<String>,
    function: Option<String>,
    sequence: Option<Vec<String>>,
    advice: Option<String>,
    saves: Option<String>,
}

/// What all the `[[consolidate]]` tables of a policy say.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    sequences: Vec<UserSequence>,
    overrides: Vec<Override>,
}

/// A sequence of calls that the user wants counted, as a rule of its own.
#[derive(Clone, Debug)]
pub struct UserSequence {
    pub name: String,
    pub calls: Vec<Syscall>,
    pub advice: String,
    pub saves_ns: Option<f64>,
}

/// What one table changes about one rule, or about every rule.
#[derive(Clone, Debug)]
struct Override {
    rule: String,
    min_occurrences: Option<u64>,
    min_run: Option<usize>,
    small_bytes: Option<u64>,
    silence: Option<Silence>,
}

/// Matches where every pattern that it has does.
#[derive(Clone, Debug)]
struct Silence {
    process: Option<GlobMatcher>,
    path: Option<GlobMatcher>,
    function: Option<GlobMatcher>,
}

/// One rule's settings.
pub struct Tuning {
    pub min_occurrences: u64,
    /// The fewest calls in a row that make a run, if not the rule's own default.
    pub min_run: Option<usize>,
    /// The largest transfer that counts as small.
    pub small_bytes: u64,
    silences: Vec<Silence>,
}

impl Settings {
    /// Of two tables that set one threshold, the later wins.
    pub fn read(files: &[PolicyFile]) -> Result<Self, PolicyError> {
        let mut tables = Vec::new();
        for file in files {
            tables.extend(file.tables::<ConsolidateTable>(TABLES.name)?);
        }
        let mut settings = Self::default();
        // Sequences go first, so that any table may name them.
        for add in [Self::add_sequence, Self::add_override] {
            for (origin, table) in &tables {
                add(&mut settings, table).map_err(|message| PolicyError {
                    origin: origin.clone(),
                    message,
                })?;
            }
        }
        Ok(settings)
    }

    pub fn rule_names(&self) -> Vec<&str> {
        RULES
            .iter()
            .map(|rule| rule.name)
            .chain(self.sequences.iter().map(|own| own.name.as_str()))
            .collect()
    }

    pub(super) fn sequences(&self) -> &[UserSequence] {
        &self.sequences
    }

    /// `min_occurrences` is the rule's own default.
    pub(super) fn tuning(&self, rule: &str, min_occurrences: u64) -> Tuning {
        let mut tuning = Tuning {
            min_occurrences,
            min_run: None,
            small_bytes: DEFAULT_SMALL_BYTES,
            silences: Vec::new(),
        };
        for table in &self.overrides {
            if table.rule != rule && table.rule != EVERY_RULE {
                continue;
            }
            tuning.min_occurrences = table.min_occurrences.unwrap_or(tuning.min_occurrences);
            tuning.min_run = table.min_run.or(tuning.min_run);
            tuning.small_bytes = table.small_bytes.unwrap_or(tuning.small_bytes);
            if let Some(silence) = &table.silence {
                tuning.silences.push(silence.clone());
            }
        }
        tuning
    }

    fn add_sequence(&mut self, table: &ConsolidateTable) -> Result<(), String> {
        let Some(names) = &table.sequence else {
            return require(
                table.advice.is_none() && table.saves.is_none(),
                "`advice` and `saves` need a `sequence`",
            );
        };
        let is_new = table.rule != EVERY_RULE && !self.rule_names().contains(&&*table.rule);
        require(
            is_new,
            format!(
                "`{}` is taken; give the sequence a `rule` name of its own",
                table.rule
            ),
        )?;
        require(
            (2..=MAX_SEQUENCE_CALLS).contains(&names.len()),
            format!("a sequence has 2 to {MAX_SEQUENCE_CALLS} calls"),
        )?;
        require(
            self.sequences.len() < MAX_SEQUENCES,
            format!("there may be at most {MAX_SEQUENCES} sequences"),
        )?;
        let call = |name: &String| {
            Syscall::named(&name.to_lowercase())
                .ok_or_else(|| format!("`{name}` is not a system call; spell it as reports do"))
        };
        let saves = table
            .saves
            .as_deref()
            .map(humantime::parse_duration)
            .transpose();
        self.sequences.push(UserSequence {
            name: table.rule.clone(),
            calls: names.iter().map(call).collect::<Result<_, _>>()?,
            advice: table
                .advice
                .clone()
                .unwrap_or_else(|| "A policy file asks for this sequence.".into()),
            saves_ns: saves
                .map_err(|_| "`saves` is a time, such as \"2us\"")?
                .map(|time| time.as_nanos() as f64),
        });
        Ok(())
    }

    fn add_override(&mut self, table: &ConsolidateTable) -> Result<(), String> {
        let ConsolidateTable {
            min_occurrences,
            min_run,
            small_bytes,
            ..
        } = *table;
        let names = self.rule_names();
        let is_known = table.rule == EVERY_RULE || names.contains(&&*table.rule);
        require(
            is_known,
            format!(
                "there is no rule `{}`; use \"*\" or one of {}",
                table.rule,
                names.join(", ")
            ),
        )?;
        require(
            self.overrides.len() < MAX_TABLES,
            format!("there may be at most {MAX_TABLES} [[consolidate]] tables"),
        )?;
        require(
            min_run.is_none_or(|run| (2..=MAX_MIN_RUN).contains(&run)),
            format!("`min_run` is 2 to {MAX_MIN_RUN}"),
        )?;
        require(
            small_bytes.is_none_or(|size| (1..=MAX_SMALL_BYTES).contains(&size)),
            format!("`small_bytes` is 1 to {MAX_SMALL_BYTES}"),
        )?;
        self.overrides.push(Override {
            rule: table.rule.clone(),
            min_occurrences,
            min_run,
            small_bytes,
            silence: Silence::of(table)?,
        });
        Ok(())
    }
}

impl Silence {
    /// `None` unless the table has `ignore = true`.
    fn of(table: &ConsolidateTable) -> Result<Option<Self>, String> {
        let silence = Self {
            process: glob(&table.process)?,
            path: glob(&table.path)?,
            function: glob(&table.function)?,
        };
        let by_call = silence.process.is_some() || silence.path.is_some();
        let by_sample = silence.function.is_some();
        require(
            table.ignore || !(by_call || by_sample),
            "`process`, `path` and `function` need `ignore = true`",
        )?;
        require(
            !(by_call && by_sample),
            "`function` is known only for sampled calls, so it needs a table of its own",
        )?;
        Ok(table.ignore.then_some(silence))
    }

    fn covers(&self, owner: &ProcessLabel, file: Option<&[u8]>) -> bool {
        let has_process = |glob: &GlobMatcher| glob.is_match(&owner.comm);
        let has_file =
            |glob: &GlobMatcher| file.is_some_and(|file| glob.is_match(OsStr::from_bytes(file)));
        self.function.is_none()
            && self.process.as_ref().is_none_or(has_process)
            && self.path.as_ref().is_none_or(has_file)
    }
}

impl Tuning {
    pub fn has_silences(&self) -> bool {
        !self.silences.is_empty()
    }

    /// By the process or the file.
    pub fn silences(&self, owner: &ProcessLabel, file: Option<&[u8]>) -> bool {
        self.silences
            .iter()
            .any(|silence| silence.covers(owner, file))
    }

    /// By the site's function or one of its callers.
    pub fn silences_site(&self, frames: &[Frame]) -> bool {
        let mut globs = self
            .silences
            .iter()
            .filter_map(|silence| silence.function.as_ref());
        globs.any(|glob| frames.iter().any(|frame| glob.is_match(&frame.function)))
    }
}

fn glob(pattern: &Option<String>) -> Result<Option<GlobMatcher>, String> {
    let compile = |pattern| file::glob(pattern).map(|glob| glob.compile_matcher());
    pattern.as_deref().map(compile).transpose()
}

fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
