CREATE TABLE jobs (
    cgroup TEXT NOT NULL,
    started_ms INTEGER NOT NULL,  -- since 1970, in UTC, as are the next two
    ended_ms INTEGER,             -- null while it runs
    seen_ms INTEGER NOT NULL,     -- when a daemon last knew how it stood
    kind TEXT NOT NULL,           -- slurm, pod, container, unit or cgroup
    name TEXT NOT NULL,
    user TEXT,
    uid INTEGER,
    has_several_users INTEGER NOT NULL,
    comm TEXT NOT NULL,
    devices TEXT NOT NULL,        -- a JSON array
    processes INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    fetched_bytes INTEGER,
    served_bytes INTEGER,
    received_bytes INTEGER,
    messages INTEGER,
    peak_bytes_per_second REAL,
    throttled_ns INTEGER,
    p50_ns INTEGER,
    p99_ns INTEGER,
    latency_samples INTEGER,
    latencies TEXT NOT NULL,      -- a JSON object: buckets, by the bits in their nanoseconds
    failed_completions INTEGER,
    failures TEXT NOT NULL,       -- a JSON object: completions, by their status
    peers TEXT NOT NULL,          -- a JSON array
    has_more_peers INTEGER NOT NULL,
    has_gap INTEGER NOT NULL
);

CREATE UNIQUE INDEX jobs_by_run ON jobs (cgroup, started_ms);
CREATE INDEX jobs_running ON jobs (started_ms) WHERE ended_ms IS NULL;

-- These leave out running jobs, so that saving one touches few pages.
CREATE INDEX jobs_by_end ON jobs (ended_ms, started_ms) WHERE ended_ms IS NOT NULL;
CREATE INDEX jobs_by_uid ON jobs (uid, ended_ms, started_ms) WHERE ended_ms IS NOT NULL;
CREATE INDEX jobs_by_user ON jobs (user COLLATE NOCASE, ended_ms, started_ms)
    WHERE ended_ms IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name COLLATE NOCASE, kind, ended_ms, started_ms)
    WHERE ended_ms IS NOT NULL;
CREATE INDEX jobs_by_bytes ON jobs (bytes, started_ms, ended_ms, uid) WHERE ended_ms IS NOT NULL;

CREATE TABLE resume_points (
    -- What only the next daemon needs, of the jobs that run or have just ended.
    cgroup TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    expires_ms INTEGER,           -- null while the job runs
    boot_id TEXT,
    cgroup_id INTEGER,
    senders TEXT NOT NULL,        -- a JSON array: what the record holds of each process
    PRIMARY KEY (cgroup, started_ms)
);

CREATE TABLE migrations (
    format INTEGER PRIMARY KEY,
    applied_ms INTEGER NOT NULL,
    cordon_version TEXT NOT NULL
);
