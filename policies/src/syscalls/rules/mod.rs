//! The built-in rules, one in each file.

use super::rule::RuleDefinition;

cordon_model::register! {
    /// Where two rules become sure of a call at the same moment, the one listed first claims it.
    pub const RULES: &[RuleDefinition] = &[
        nagle_stall::RULE,
        connect_per_request::RULE,
        round_trips::RULE,
        fruitless_retry::RULE,
        epoll_churn::RULE,
        busy_poll::RULE,
        open_read_close::RULE,
        open_write_close::RULE,
        open_fstat::RULE,
        close_sweep::RULE,
        copy_loop::RULE,
        small_reads::RULE,
        small_writes::RULE,
        send_burst::RULE,
        seek_io::RULE,
        path_search::RULE,
        readdir_stat::RULE,
        repeated_stat::RULE,
        redundant_call::RULE,
        sync_per_write::RULE,
        spawn_per_item::RULE,
        lock_contention::RULE,
        sleep_poll::RULE,
        memory_churn::RULE,
        no_vdso::RULE,
        frequent_sequence::RULE,
        call_storm::RULE,
    ];
}
