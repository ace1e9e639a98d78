//! The ports' counters that rise when what this host sends meets congestion.
//!
//! Most counters of trouble describe what a port receives, such as `np_cnp_sent`,
//! `out_of_sequence`, `duplicate_request` and `rx_drops`. `implied_nak_seq_err` is about the answers
//! to its reads, and the RNR counters are about a peer's program. No delay here would cure those.

/// What a counter says. Counters of different kinds have unrelated units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CongestionSign {
    /// Packets were lost, and are sent again.
    Retransmission,
    /// The fabric asked the port to slow down, or made it wait.
    Backpressure,
}

impl CongestionSign {
    /// `counter` is the kernel's name.
    pub fn of(counter: &str) -> Option<Self> {
        let known = COUNTERS.iter().find(|(name, _)| *name == counter);
        known.map(|(_, sign)| *sign)
    }
}

const COUNTERS: [(&str, CongestionSign); 16] = {
    use CongestionSign::{Backpressure, Retransmission};
    [
        // mlx5
        ("packet_seq_err", Retransmission),
        ("local_ack_timeout_err", Retransmission),
        ("roce_adp_retrans", Retransmission),
        ("rp_cnp_handled", Backpressure),
        // InfiniBand. It also rises on a link that is merely full.
        ("port_xmit_wait", Backpressure),
        // bnxt_re
        ("seq_err_naks_rcvd", Retransmission),
        ("to_retransmits", Retransmission),
        ("rx_cnp_pkts", Backpressure),
        // hns
        ("rx_cnp_pkt", Backpressure),
        // irdma, which counts retransmissions only for iWARP, and has had two names for them.
        ("tcpRetransSegs", Retransmission),
        ("RetransSegs", Retransmission),
        ("cnpHandled", Backpressure),
        // EFA, whose driver has neither in Linux 6.12.
        ("retrans_pkts", Retransmission),
        ("retrans_timeout_events", Retransmission),
        // Soft-RoCE
        ("rcvd_seq_err", Retransmission),
        ("completer_retry_err", Retransmission),
    ]
};
