use super::*;

struct Fixture {
    sysfs: tempfile::TempDir,
    ports: Ports,
}

impl Fixture {
    fn new() -> Self {
        Self {
            sysfs: tempfile::tempdir().unwrap(),
            ports: Ports::default(),
        }
    }

    fn after(&mut self, files: &[(&str, &str)]) -> PortSample {
        for port in self.ports.by_number.values_mut() {
            port.described_at = Instant::now().checked_sub(SLOW_INTERVAL);
        }
        self.in_next_round(files)
    }

    fn in_next_round(&mut self, files: &[(&str, &str)]) -> PortSample {
        for (file, text) in files {
            let path = self.sysfs.path().join("ports/1").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let _ = fs::remove_dir(&path);
            match *text {
                "unreadable" => fs::remove_file(&path)
                    .and_then(|()| fs::create_dir(&path))
                    .unwrap(),
                text => fs::write(path, format!("{text}\n")).unwrap(),
            }
        }
        let device = Device {
            name: "mlx5_0".into(),
            is_soft_roce: false,
            folder: self.sysfs.path().into(),
        };
        self.ports.sample(&device).remove(0).sample
    }
}

#[test]
fn words_become_bytes_through_wraps_resets_and_failed_reads() {
    let mut port = Fixture::new();
    for (reading, bytes) in [
        ("4294967000", Some(0)),
        ("4", Some(1200)),
        ("N/A (no PMA)", None),
        ("unreadable", None),
        ("14", Some(40)),
        ("90000000000", Some(359_999_999_944)),
        ("25", Some(100)),
        ("4294967295", Some(17_179_869_080)),
        ("4294967295", None),
        ("3", Some(12)),
    ] {
        assert_eq!(
            port.after(&[("counters/port_xmit_data", reading)])
                .sent_bytes,
            bytes,
            "{reading}"
        );
    }
}

#[test]
fn irdma_counts_each_version_of_ip_apart_and_hns_only_packets() {
    let mut irdma = Fixture::new();
    let files = [
        "ip4OutOctets",
        "ip6OutOctets",
        "ip4InOctets",
        "ip6InOctets",
        "ip4OutPkts",
        "ip6OutPkts",
    ];
    let files = files.map(|name| format!("hw_counters/{name}"));
    let mut after = |values: [&str; 6]| {
        irdma.after(
            &files
                .iter()
                .map(String::as_str)
                .zip(values)
                .collect::<Vec<_>>(),
        )
    };
    after(["100"; 6]);
    let sample = after(["1100", "300", "150", "107", "103", "101"]);
    assert_eq!(
        (
            sample.sent_bytes,
            sample.received_bytes,
            sample.sent_packets
        ),
        (Some(1200), Some(57), Some(4))
    );

    let mut hns = Fixture::new();
    hns.after(&[("hw_counters/tx_pkt", "5")]);
    let sample = hns.after(&[("hw_counters/tx_pkt", "9")]);
    assert_eq!((sample.sent_bytes, sample.sent_packets), (None, Some(4)));
}

#[test]
fn state_speed_and_troubles_are_read() {
    let mut port = Fixture::new();
    let first = port.after(&[
        ("state", "4: ACTIVE"),
        ("rate", "2.5 Gb/sec (1X SDR)"),
        ("counters/symbol_error", "7"),
        ("hw_counters/np_cnp_sent", "100"),
        ("hw_counters/rx_write_requests", "5"),
    ]);
    assert_eq!(
        (first.state.as_deref(), first.link_bytes_per_second),
        (Some("active"), Some(312.5e6))
    );
    assert_eq!(
        first.troubles,
        [("np_cnp_sent".into(), 0), ("symbol_error".into(), 0)].into()
    );
    assert_eq!((first.sent_bytes, first.link_layer), (None, None));
    assert_eq!(
        port.after(&[("hw_counters/np_cnp_sent", "130")]).troubles,
        [("np_cnp_sent".into(), 30)].into()
    );
}

#[test]
fn a_port_that_sends_has_its_congestion_read_in_every_round() {
    for (of_sending, of_receiving) in [
        ("hw_counters/rp_cnp_handled", "hw_counters/np_cnp_sent"),
        ("hw_counters/packet_seq_err", "hw_counters/out_of_sequence"),
        ("counters/port_xmit_wait", "counters/port_rcv_errors"),
        ("hw_counters/to_retransmits", "hw_counters/tx_cnp_pkts"),
        ("hw_counters/cnpHandled", "hw_counters/cnpSent"),
        ("hw_counters/retrans_pkts", "hw_counters/rx_drops"),
        ("hw_counters/rcvd_seq_err", "hw_counters/duplicate_request"),
    ] {
        let mut port = Fixture::new();
        let mut round = |packets, count| {
            let sent = ("hw_counters/sent_pkts", packets);
            let sample = port.in_next_round(&[sent, (of_sending, count), (of_receiving, count)]);
            sample.troubles.into_iter().collect::<Vec<_>>()
        };
        let (_, name) = of_sending.split_once('/').unwrap();
        assert_eq!(round("1", "10").len(), 2, "{name}");
        assert_eq!(round("2", "13"), [(name.to_owned(), 3)]);
        // What it gains while it is idle is not lost.
        assert_eq!(round("2", "14"), []);
        assert_eq!(round("3", "15"), [(name.to_owned(), 2)]);
    }
}
