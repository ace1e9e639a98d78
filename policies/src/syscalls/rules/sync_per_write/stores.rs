//! What a synced file's name says of the program that keeps it, and the advice for each.

use cordon_analysis::{name_of, parent_of};

use crate::syscalls::fix::Fix;

pub const SQLITE: Fix = Fix::new(
    "transaction",
    "This is SQLite, which commits each statement unless it is in a transaction. Put BEGIN and \
     COMMIT around many of them; a crash then undoes the whole batch. If each must commit alone, \
     PRAGMA journal_mode=WAL with synchronous=NORMAL drops these syncs, and a power cut can lose \
     the last commits.",
);
pub const POSTGRESQL: Fix = Fix::new(
    "batch-commits",
    "This is PostgreSQL, which flushes its log at each commit. Put many rows in one transaction, \
     or use COPY. Or set synchronous_commit=off: a crash can then lose the last 0.6 s of commits, \
     but the database stays consistent.",
);
pub const MYSQL: Fix = Fix::new(
    "batch-innodb-commits",
    "This is MySQL or MariaDB, which flushes its logs at each commit. Put many rows in one \
     transaction. Or set innodb_flush_log_at_trx_commit=2 and sync_binlog=0: a power cut can then \
     lose the last commits, and leave the binary log behind the tables.",
);
pub const REDIS: Fix = Fix::new(
    "appendfsync-everysec",
    "This is Redis with appendfsync always. Set appendfsync everysec: a power cut can then lose \
     the last second or two of writes. To lose none, pipeline the commands, so that they share a \
     sync.",
);
pub const SYNC_FLAG: Fix = Fix::new(
    "drop-sync-flag",
    "The file is open with O_SYNC or O_DSYNC, so each write is a sync. Open it without, and call \
     fdatasync at the end of each batch (for dd, conv=fdatasync in place of oflag). A power cut \
     can then lose the batch under way.",
);
pub const MANY_FILES: Fix = Fix::new(
    "syncfs",
    "Each small file is synced by itself. Write them all and call syncfs once; if they replace \
     others, rename them after that and sync the folder once. A power cut can then lose the batch \
     under way.",
);
pub const BATCH: Fix = Fix::new(
    "batch-syncs",
    "Sync once for many records, or on a timer. A power cut can then lose what was written since \
     the last sync, so acknowledge a record only after the sync that covers it. A crash of the \
     program alone loses nothing that was written.",
);

const SQLITE_SUFFIXES: [&[u8]; 3] = [b"-journal", b"-wal", b"-shm"];
const MYSQL_PREFIXES: [&[u8]; 3] = [b"ib_logfile", b"#ib_redo", b"binlog."];

/// The database that this is a journal, a log or an index of, if it is one of SQLite's.
pub fn sqlite_database(path: &[u8]) -> Option<&[u8]> {
    let mut suffixes = SQLITE_SUFFIXES.iter();
    suffixes.find_map(|suffix| path.strip_suffix(*suffix))
}

/// The fix for a database's file, if the path shows that it is one.
pub fn database_fix(path: &[u8]) -> Option<&'static Fix> {
    let name = name_of(path);
    let folder = name_of(parent_of(path));
    if sqlite_database(path).is_some() {
        Some(&SQLITE)
    } else if folder == b"pg_wal" || folder == b"pg_xlog" {
        Some(&POSTGRESQL)
    } else if name.ends_with(b".aof") {
        Some(&REDIS)
    } else if MYSQL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        Some(&MYSQL)
    } else {
        None
    }
}

/// Whether the fix does away with the file's other calls too: a transaction locks, journals and
/// writes once, however many rows it has.
pub fn removes_other_calls(fix: &Fix) -> bool {
    [SQLITE.name, POSTGRESQL.name, MYSQL.name].contains(&fix.name)
}
