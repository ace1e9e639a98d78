//! Reads the job, pod, container and unit from the names that their managers give to cgroups.

use super::Workload;

const CONTAINER_ID_DIGITS: usize = 64;
/// As container tools print it.
const SHORT_ID_DIGITS: usize = 12;
const POD_UID_LENGTHS: [usize; 2] = [36, 32];

/// The outermost name of each kind wins, since whoever owns a cgroup can name those below it.
pub fn workload_of(cgroup: &str) -> Workload {
    let mut found = Workload::default();
    let mut parent = "";
    let mut is_delegated = false;
    for name in cgroup.split('/') {
        // Every user may make cgroups under their own systemd, and Slurm makes none there.
        is_delegated |= name.starts_with("user@");
        if !is_delegated {
            found.job = found.job.or_else(|| job(parent, name));
        }
        found.pod = found.pod.or_else(|| pod(parent, name));
        found.container = found.container.or_else(|| container(name));
        let is_unit = name.ends_with(".service") || name.ends_with(".scope");
        // A user's own systemd holds the units that matter.
        let is_open = found
            .unit
            .as_ref()
            .is_none_or(|outer| outer.starts_with("user@"));
        if is_unit && is_open {
            found.unit = Some(name.to_owned());
        }
        parent = name;
    }
    found
}

/// Whether a cgroup of this name holds Slurm's jobs. Some builds put the node's name in front.
pub fn is_slurm_scope(name: &str) -> bool {
    name.ends_with("slurmstepd.scope")
}

/// A job's number, or from Slurm 26.05 its SLUID.
fn job(parent: &str, name: &str) -> Option<String> {
    let under_slurm = is_slurm_scope(parent) && name != "system";
    under_slurm.then(|| name.strip_prefix("job_").unwrap_or(name).to_owned())
}

fn pod(parent: &str, name: &str) -> Option<String> {
    let under_kubelet =
        parent.contains("kubepods") || ["burstable", "besteffort"].contains(&parent);
    let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    (under_kubelet && POD_UID_LENGTHS.contains(&uid.len())).then_some(uid)
}

fn container(name: &str) -> Option<String> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id =
        id.len() == CONTAINER_ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_id.then(|| id[..SHORT_ID_DIGITS].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_jobs_are_found_in_each_layout() {
        for (cgroup, job) in [
            (
                "/system.slice/slurmstepd.scope/job_41/step_0/user/task_0",
                Some("41"),
            ),
            ("/system.slice/n7_slurmstepd.scope/job_9", Some("9")),
            (
                "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_batch",
                Some("sEKNKTV3WPV500"),
            ),
            ("/jobs.slice/slurmstepd.scope/job_5/step_0", Some("5")),
            (
                "/system.slice/slurmstepd.scope/job_1/slurmstepd.scope/job_2",
                Some("1"),
            ),
            ("/system.slice/slurmstepd.scope/system", None),
            ("/tenants/job_3", None),
            ("/user.slice/user@7.service/slurmstepd.scope/job_3", None),
        ] {
            assert_eq!(workload_of(cgroup).job.as_deref(), job, "{cgroup}");
        }
    }

    #[test]
    fn pods_and_containers_are_found_under_both_cgroup_drivers() {
        let uid = "0b6f7c1e-2d3a-4b5c-8d9e-0f1a2b3c4d5e";
        let id = "c0ffee".repeat(10) + "1234";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for cgroup in [
            format!("/kubepods/pod{uid}/{id}"),
            format!("/kubepods/besteffort/pod{uid}/{id}"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
        ] {
            let found = workload_of(&cgroup);
            assert_eq!(
                (found.pod.as_deref(), found.container.as_deref()),
                (Some(uid), Some("c0ffeec0ffee"))
            );
        }
        assert_eq!(
            workload_of("/kubepods.slice/kubepods-burstable.slice"),
            Workload::default()
        );
    }

    #[test]
    fn a_users_unit_is_preferred_to_its_manager() {
        let unit = |cgroup| workload_of(cgroup).unit.unwrap();
        assert_eq!(unit("/system.slice/db.service/fake.service"), "db.service");
        assert_eq!(
            unit("/user.slice/user-1.slice/user@1.service/app.slice/train.scope"),
            "train.scope"
        );
    }
}
