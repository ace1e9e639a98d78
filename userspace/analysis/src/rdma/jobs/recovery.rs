//! Tops a job up from a process's [`Lifetime`], and decides whether that closes the job's gap.

use cordon_model::rdma::{Lifetime, PostedTotals};

use super::{CountedProcess, JobLedger};

impl CountedProcess {
    /// Returns what had not been counted, and whether nothing is missing now.
    fn top_up(&mut self, lifetime: &Lifetime) -> (PostedTotals, bool) {
        let mut recovered = PostedTotals::default();
        for (name, posted) in &lifetime.posted {
            let counted = &mut self.device(name).posted;
            let missing = posted.beyond(*counted);
            counted.add(missing);
            recovered.add(missing);
        }

        self.origin = self.origin.or(lifetime.origin);
        // A gate that knows less than the records do has been bypassed, and may have been again.
        let covers_records = self.devices.iter().all(|device| {
            let posted = lifetime.posted.get(&device.name).copied();
            device.resumed.beyond(posted.unwrap_or_default()) == PostedTotals::default()
        });
        let is_whole = lifetime.is_whole && lifetime.origin == self.origin && covers_records;
        (recovered, is_whole)
    }
}

impl JobLedger {
    pub(super) fn recover(&mut self, lifetime: &Lifetime) {
        let sender = &lifetime.sender;
        let Some(id) = sender.process else { return };
        let has_nothing_to_say = lifetime.is_whole && lifetime.posted.is_empty();
        if has_nothing_to_say && !self.processes.contains_key(&id) {
            return;
        }

        // A unit that was restarted while no daemon ran has begun another run since.
        let earlier = self.earlier_runs.iter().position(|run| {
            run.gaps.contains(&id)
                && self
                    .processes
                    .get(&id)
                    .is_some_and(|process| process.job == run.id().cgroup)
        });
        if earlier.is_none() {
            self.job_of_sender(sender, None);
        }
        let Some(process) = self.processes.get_mut(&id) else {
            return;
        };
        let (recovered, is_whole) = process.top_up(lifetime);
        let job = match earlier {
            Some(index) => self.earlier_runs.get_mut(index),
            None => self.jobs.get_mut(&process.job),
        };
        let Some(job) = job else { return };

        for device in lifetime.posted.keys() {
            job.note_sender(sender, Some(device));
        }
        job.recovered.add(recovered);
        if is_whole {
            job.gaps.remove(&id);
        } else {
            job.gaps.insert(id);
        }
        job.has_changed = true;
    }
}
