//! A first policy, from observed traffic.
//!
//! A job's own cgroup never comes back, so each rule is for the next job like it: the path with `*`
//! in place of the job's id, and the job's user.

use std::collections::{BTreeMap, BTreeSet};

use cordon_model::cgroup_path::{is_within, lineage};
use cordon_model::linux::ROOT_UID;
use cordon_model::printable;
use cordon_model::rdma::{JobId, JobKind, JobRow, is_slurm_scope};
use jiff::Timestamp;

/// Room above the busiest second.
const HEADROOM: f64 = 1.25;
const BITS_PER_BYTE: f64 = 8.0;
const PREFIXES: [(f64, &str); 4] = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];

const NO_TRAFFIC: &str = "# No RDMA traffic was seen, so there is nothing to suggest.\n";
const PREAMBLE: &str = "\
    # Each rate is a quarter above the busiest second of any job that the table matches.\n\
    # Watch `cordon policy show`, and remove the `enforce` lines to apply the limits.\n";

type RunsByCgroup<'a> = BTreeMap<&'a str, Vec<&'a JobRow>>;

/// The keys by which a table matches jobs.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobPattern<'a> {
    cgroup: String,
    user: Option<&'a str>,
}

/// The text of a policy file.
pub fn suggest(jobs: &[JobRow]) -> String {
    let mut runs = RunsByCgroup::new();
    let mut alike: BTreeMap<JobPattern, Vec<&JobRow>> = BTreeMap::new();
    for job in jobs
        .iter()
        .filter(|job| job.peak_bytes_per_second > Some(0.0))
    {
        runs.entry(&job.id.cgroup).or_default().push(job);
        alike.entry(pattern_of(job)).or_default().push(job);
    }
    if alike.is_empty() {
        return NO_TRAFFIC.into();
    }

    let mut text = String::from(PREAMBLE);
    for pattern in alike.keys() {
        // A table with no user matches every user's jobs.
        let matched = alike.range(pattern..).take_while(|(other, _)| {
            *other == pattern || (pattern.user.is_none() && other.cgroup == pattern.cgroup)
        });
        let jobs: Vec<&JobRow> = matched.flat_map(|(_, jobs)| jobs).copied().collect();
        let cgroups: BTreeSet<&str> = jobs.iter().map(|job| job.id.cgroup.as_str()).collect();
        let peaks = cgroups
            .into_iter()
            .map(|cgroup| subtree_peak(cgroup, &runs));
        text += &table(pattern, &jobs, peaks.fold(0.0, f64::max));
    }
    text
}

fn table(pattern: &JobPattern, jobs: &[&JobRow], peak: f64) -> String {
    let rate = rounded_up(peak * HEADROOM * BITS_PER_BYTE);
    let mut text = String::from("\n");
    if pattern.cgroup.contains('*') {
        let example = printable(&jobs[0].id.label());
        text += &match jobs.len() - 1 {
            0 => format!("# For each job like {example}.\n"),
            others => {
                format!("# For each job like {example}, and the {others} more that were seen.\n")
            }
        };
    }
    let cgroup = toml::Value::from(pattern.cgroup.as_str());
    text += &format!("[[limit]]\ncgroup = {cgroup}\n");
    if let Some(user) = pattern.user {
        text += &format!("user = {}\n", toml::Value::from(user));
    }
    text + &format!("rate = \"{rate}\"\nenforce = \"observe\"\n")
}

/// A limit covers the jobs below its cgroup too, so the peaks of those that ran together add up.
fn subtree_peak(cgroup: &str, runs: &RunsByCgroup) -> f64 {
    let inside = runs
        .range(cgroup..)
        .take_while(|(other, _)| other.starts_with(cgroup))
        .filter(|(other, _)| is_within(other, cgroup));
    let mut changes = Vec::new();
    for job in inside.flat_map(|(_, jobs)| jobs) {
        let peak = job.peak_bytes_per_second.unwrap_or(0.0);
        changes.push((job.started.unwrap_or(Timestamp::MIN), peak));
        changes.push((job.ended.unwrap_or(Timestamp::MAX), -peak));
    }
    // Starts come before ends of the same time, since a brief job has both at once.
    changes.sort_by_key(|&(time, change)| (time, change < 0.0));

    let (mut together, mut highest) = (0.0, 0.0);
    for (_, change) in changes {
        together += change;
        highest = f64::max(highest, together);
    }
    highest
}

fn pattern_of(job: &JobRow) -> JobPattern<'_> {
    let names: Vec<_> = lineage(&job.id.cgroup)
        .skip(1)
        .map(recurring_name)
        .collect();
    let cgroup = format!("/{}", names.join("/"));
    // Root has a process in every job, which launches it, so that name would single out none.
    let has_owner = job.uid != Some(ROOT_UID) && !job.has_several_users;
    let user = job.user.as_deref();
    JobPattern {
        user: user.filter(|_| has_owner && cgroup != job.id.cgroup),
        cgroup,
    }
}

/// The last name of a cgroup's path, with `*` for whatever the next job will not have.
fn recurring_name(cgroup: &str) -> String {
    let name = cgroup.rsplit('/').next().unwrap_or_default();
    if is_slurm_scope(name) {
        // The same policy should suit every node.
        return "*slurmstepd.scope".into();
    }
    let job = JobId::of(cgroup);
    let id_starts_at = match job.kind {
        _ if job.cgroup != cgroup => None,
        JobKind::Slurm => Some(0),
        JobKind::Pod => name.rfind("pod").map(|at| at + "pod".len()),
        JobKind::Container => name.find(&job.name),
        JobKind::Unit => transient_id_in(name),
        JobKind::Cgroup => None,
    };
    let Some(at) = id_starts_at else {
        return name.into();
    };
    let ending = name[at..].rfind('.').map_or("", |dot| &name[at + dot..]);
    format!("{}*{ending}", &name[..at])
}

/// Where the number begins in a name such as `session-12.scope` or `run-u7.service`.
fn transient_id_in(unit: &str) -> Option<usize> {
    if !unit.ends_with(".scope") && !unit.starts_with("run-") {
        return None;
    }
    let first_digit = unit.find(|letter: char| letter.is_ascii_digit())?;
    unit[..first_digit].rfind('-').map(|dash| dash + 1)
}

/// To two figures.
fn rounded_up(bits_per_second: f64) -> String {
    let magnitude = bits_per_second.log10().floor() as i32;
    let step = 10f64.powi((magnitude - 1).max(0));
    let bits = (bits_per_second / step).ceil() * step;
    let prefix = PREFIXES.into_iter().find(|(size, _)| bits >= *size);
    let (size, prefix) = prefix.unwrap_or((1.0, ""));
    format!("{} {prefix}bit/s", bits / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(cgroup: &str, user: &str, peak_bits: f64) -> JobRow {
        JobRow {
            id: JobId::of(cgroup),
            user: Some(user.into()),
            uid: Some(u32::from(user != "root")),
            peak_bytes_per_second: Some(peak_bits / BITS_PER_BYTE),
            ..JobRow::default()
        }
    }

    #[test]
    fn a_pattern_has_a_star_for_each_id() {
        let (id, uid) = ("c0ffee12".repeat(8), "0b6f7c1e-2d3a-4b5c-8d9e-0f1a2b3c4d5e");
        let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
        for (cgroup, pattern) in [
            (
                "/a.slice/n7_slurmstepd.scope/job_9/step_0",
                "/a.slice/*slurmstepd.scope/*",
            ),
            (
                &format!("/kubepods/burstable/pod{uid}/{id}"),
                "/kubepods/burstable/pod*",
            ),
            (
                &format!("/kubepods.slice/{slice}"),
                "/kubepods.slice/kubepods-pod*.slice",
            ),
            (
                &format!("/a.slice/docker-{id}.scope"),
                "/a.slice/docker-*.scope",
            ),
            (&format!("/docker/{id}"), "/docker/*"),
            (
                "/user-5.slice/session-12.scope",
                "/user-5.slice/session-*.scope",
            ),
            ("/a.slice/run-rab12.service", "/a.slice/run-*.service"),
            (
                "/a.slice/ceph-osd@3.service/x",
                "/a.slice/ceph-osd@3.service",
            ),
            ("/tenants/job_3", "/tenants/job_3"),
            ("/", "/"),
        ] {
            assert_eq!(pattern_of(&job(cgroup, "ann", 1.0)).cgroup, pattern);
        }
    }

    #[test]
    fn only_jobs_that_ran_together_add_up_in_the_cgroup_above_them() {
        let run = |cgroup, seconds: [i64; 2]| {
            let [started, ended] = seconds.map(|time| Timestamp::from_second(time).ok());
            JobRow {
                started,
                ended,
                ..job(cgroup, "ann", 8e6)
            }
        };
        let jobs = [
            run("/a", [0, 90]),
            run("/a/b", [10, 20]),
            run("/a/c", [30, 30]),
        ];
        assert!(suggest(&jobs).contains("\"/a\"\nrate = \"20 Mbit/s\""));
    }

    #[test]
    fn each_user_gets_their_busiest_job_and_a_table_with_no_user_holds_nobody_lower() {
        let slurm = |number| format!("/a.slice/slurmstepd.scope/job_{number}");
        let jobs = [
            job(&slurm(1), "ann", 8e6),
            job(&slurm(2), "ann", 16e6),
            job(&slurm(3), "bob", 4e6),
            job(&slurm(4), "root", 1e6),
        ];
        let policy: toml::Table = suggest(&jobs).parse().unwrap();
        let tables = policy["limit"].as_array().unwrap().iter();
        let rules: Vec<_> = tables
            .map(|table| ["user", "rate"].map(|key| table.get(key).and_then(toml::Value::as_str)))
            .collect();
        assert_eq!(
            rules,
            [
                [None, Some("20 Mbit/s")],
                [Some("ann"), Some("20 Mbit/s")],
                [Some("bob"), Some("5 Mbit/s")]
            ]
        );
    }
}
