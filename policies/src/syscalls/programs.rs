//! The settings that carry out a fix in well-known programs, whose users cannot change the code.

use cordon_model::syscalls::Candidate;

/// What to set in one program, for one rule's fix.
struct Setting {
    /// How the process's name starts.
    program: &'static str,
    rule: &'static str,
    /// How the name of the candidate's main file ends.
    file: &'static str,
    advice: &'static str,
}

const SETTINGS: &[Setting] = &[
    Setting {
        program: "nginx",
        rule: "open-read-close",
        file: "",
        advice: "In nginx, set `open_file_cache max=1000;`. A file that is replaced may then be \
                 served as it was for up to a minute.",
    },
    Setting {
        program: "nginx",
        rule: "small-writes",
        file: "access.log",
        advice: "In nginx, add `buffer=64k flush=1s` to access_log, after its format.",
    },
    Setting {
        program: "python",
        rule: "small-writes",
        file: "",
        advice: "In Python, look for flush=True, buffering=0, -u and PYTHONUNBUFFERED.",
    },
];

/// Adds the setting to the advice, if the candidate's main process has one.
pub fn name_setting(candidate: &mut Candidate) {
    let Some(process) = candidate.processes.first() else {
        return;
    };
    let file = candidate.files.first().map_or("", String::as_str);
    let fits = |setting: &&Setting| {
        setting.rule == candidate.rule
            && process.comm.starts_with(setting.program)
            && file.ends_with(setting.file)
    };
    if let Some(setting) = SETTINGS.iter().find(fits) {
        candidate.advice = format!("{} {}", candidate.advice, setting.advice);
    }
}
