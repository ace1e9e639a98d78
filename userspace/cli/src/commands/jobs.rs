//! `cordon jobs`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use cordon_daemon::ClientError;
use cordon_dashboards::rdma::job_list::{JobList, JobListFormat, left_out_note};
use cordon_model::api::DEFAULT_STATE_DIR;
use cordon_model::printable;
use cordon_model::rdma::{JobOrder, JobPage, JobQuery};
use cordon_pipeline::history::{HISTORY_FILE, page_in_folder};
use cordon_pipeline::{BadInput, UserTime};
use cordon_tracer::core::process::user_id;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::failure::{FAILURE, SUCCESS};
use crate::output::{Output, notify};
use crate::target::{SocketArg, job_name};

const TABLE_ROWS: usize = 50;
const ALL_ROWS: usize = usize::MAX;

#[derive(Args)]
pub struct JobsArgs {
    /// Only this job: a Slurm job's number, a pod's or container's id, a unit, or a cgroup's path
    #[arg(value_name = "JOB", value_parser = job_name)]
    name: Option<String>,
    /// Only jobs that ran at or after this time, such as 1d, 14:05 or 2026-03-01
    #[arg(long, value_name = "TIME")]
    since: Option<UserTime>,
    /// Only jobs that ran at or before this time
    #[arg(long, value_name = "TIME")]
    until: Option<UserTime>,
    /// Only this user's jobs
    #[arg(long, value_name = "NAME|UID")]
    user: Option<String>,
    /// List first the jobs that ran last, or those that sent most
    #[arg(long, default_value = "recent", ignore_case = true)]
    sort: SortArg,
    /// List at most this many; by default 50 in text, and all in JSON and CSV
    #[arg(long, value_name = "N|all", value_parser = row_limit)]
    limit: Option<usize>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: JobsFormat,
    /// Print one line that adds the jobs up, or nothing if there are none
    #[arg(long, conflicts_with_all = ["format", "limit"])]
    sum: bool,
    /// Read the history in this folder, in place of asking the daemon
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    socket: SocketArg,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortArg {
    Recent,
    Bytes,
}

#[derive(Clone, Copy, ValueEnum)]
enum JobsFormat {
    Text,
    Json,
    Csv,
}

fn row_limit(text: &str) -> Result<usize, &'static str> {
    match text.parse() {
        Ok(rows @ 1..) => Ok(rows),
        _ if text.eq_ignore_ascii_case("all") => Ok(ALL_ROWS),
        _ => Err("give a number from 1, or `all`"),
    }
}

impl JobsArgs {
    pub fn run(mut self) -> Result<u8> {
        let (format, default_rows) = match self.format {
            _ if self.sum => (JobListFormat::Sum, ALL_ROWS),
            JobsFormat::Text => (JobListFormat::Table, TABLE_ROWS),
            JobsFormat::Json => (JobListFormat::Json, ALL_ROWS),
            JobsFormat::Csv => (JobListFormat::Csv, ALL_ROWS),
        };
        let query = self.query(self.limit.unwrap_or(default_rows))?;
        let first = self.first_page(&query)?;
        for warning in &first.warnings {
            notify(&format!("warning: {}", printable(warning)));
        }
        let status = if first.is_incomplete {
            FAILURE
        } else {
            SUCCESS
        };

        match self.print_pages(format, query, first) {
            Ok(()) => {}
            Err(error) => Output::Stdout.conclude(Err(error.downcast::<io::Error>()?))?,
        }
        Ok(status)
    }

    fn query(&self, most_rows: usize) -> Result<JobQuery> {
        let (now, zone) = (Timestamp::now(), TimeZone::system());
        let moment = |time: UserTime| {
            let moment = time.looking_back(now, &zone);
            moment.ok_or(BadInput("that time is outside the calendar".into()))
        };
        let since = self.since.map(moment).transpose()?;
        let until = self.until.map(moment).transpose()?;
        if let (Some(since), Some(until)) = (since, until)
            && since > until
        {
            bail!(BadInput(format!(
                "--since, {since:.0}, is later than --until, {until:.0}"
            )));
        }

        let user = self.user.as_deref().map(str::trim);
        let uid = user.and_then(user_id);
        Ok(JobQuery {
            since,
            until,
            uid,
            user: user.filter(|_| uid.is_none()).map(String::from),
            name: self.name.clone(),
            sort: match self.sort {
                // In this order a running job can move between two pages, and a sum must miss none.
                SortArg::Bytes if !self.sum => JobOrder::Bytes,
                _ => JobOrder::Recent,
            },
            limit: Some(most_rows),
            after: None,
        })
    }

    /// With no daemon, this turns to the folder of the packaged service.
    fn first_page(&mut self, query: &JobQuery) -> Result<JobPage> {
        let page = self.page(query);
        let error = page.as_ref().err().and_then(anyhow::Error::downcast_ref);
        let Some(ClientError::NoDaemon(socket)) = error else {
            return page;
        };
        let file = Path::new(DEFAULT_STATE_DIR).join(HISTORY_FILE);
        if matches!(file.try_exists(), Ok(false)) {
            bail!(
                "{}, or give --state-dir",
                ClientError::NoDaemon(socket.clone())
            );
        }
        notify(&format!(
            "no daemon is listening on {}, so this reads {}",
            socket.display(),
            file.display()
        ));
        self.state_dir = Some(DEFAULT_STATE_DIR.into());
        self.page(query)
    }

    fn page(&self, query: &JobQuery) -> Result<JobPage> {
        match &self.state_dir {
            Some(folder) => page_in_folder(folder, query),
            None => Ok(self.socket.client().jobs(query)?),
        }
    }

    fn print_pages(
        &self,
        format: JobListFormat,
        mut query: JobQuery,
        first: JobPage,
    ) -> Result<()> {
        let now = self.state_dir.is_none().then(Timestamp::now);
        let mut list = JobList::start(format, Output::Stdout.file()?, now)?;
        let most_rows = query.limit.unwrap_or(ALL_ROWS);
        let (total, was_incomplete) = (first.total.unwrap_or(0), first.is_incomplete);

        let mut page = first;
        let mut shown = 0;
        loop {
            page.jobs.truncate(most_rows - shown);
            list.add(&page.jobs)?;
            shown += page.jobs.len();
            if page.next.is_none() || shown == most_rows {
                break;
            }
            query.after = page.next;
            query.limit = Some(most_rows - shown);
            page = self.page(&query)?;
            if page.is_incomplete && !was_incomplete {
                bail!("{}", printable(&page.warnings.join("; ")));
            }
        }

        let is_cut = shown == most_rows;
        let left_out = total.saturating_sub(shown as u64) * u64::from(is_cut);
        list.finish(left_out)?;
        if left_out > 0 && format == JobListFormat::Csv {
            notify(&left_out_note(left_out));
        }
        Ok(())
    }
}
