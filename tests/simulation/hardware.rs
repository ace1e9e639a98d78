//! The status of a limit that is enforced in hardware, on a NIC that applies the rate and on one
//! that does not.

use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforce, Enforcement, Limit, LimitRow};

use crate::node::{Behaviour, DEVICE, LINK_BYTES_PER_SECOND, Launch, Node};

const RATE: u64 = 100_000_000;

fn limit() -> Limit {
    Limit {
        cgroup: "/t/a".into(),
        bytes_per_second: Some(RATE as f64),
        enforce: Enforce::Hardware,
        ..Limit::default()
    }
}

fn held(device: Option<&str>) -> FunctionRow {
    FunctionRow {
        device: device.map(str::to_owned),
        bytes_per_second: Some(RATE),
        ..FunctionRow::default()
    }
}

/// After three seconds of one process, of which the NIC lets out `link` bytes a second.
fn row_of(limit: Limit, functions: &[FunctionRow], behaviour: Behaviour, link: u64) -> LimitRow {
    let launch = Launch {
        cgroup: "/t/a",
        message_bytes: 65536,
    };
    let mut node = Node::new(vec![limit], &[launch]);
    node.functions = functions.into();
    node.link_bytes_per_second = link;
    node.processes[0].behaviour = behaviour;
    for _ in 0..12 {
        node.run_round();
    }
    node.limits().pop().unwrap()
}

#[test]
fn a_rate_that_was_read_back_holds_a_limit_only_while_the_meters_agree() {
    let functions = [held(Some(DEVICE))];
    for behaviour in [Behaviour::Execed, Behaviour::Serving, Behaviour::Hidden] {
        let row = row_of(limit(), &functions, behaviour, RATE);
        assert_eq!(row.enforcement, Enforcement::Hardware, "{row:?}");
        let row = row_of(limit(), &functions, behaviour, LINK_BYTES_PER_SECOND);
        assert_eq!(row.enforcement, Enforcement::Unenforced, "{row:?}");
    }
    let row = row_of(
        limit(),
        &functions,
        Behaviour::Execed,
        LINK_BYTES_PER_SECOND,
    );
    assert!(row.reason.unwrap().contains("doctor --selftest"));
}

#[test]
fn a_device_with_no_rate_leaves_the_limit_to_its_pacers() {
    let shared = FunctionRow::failing(Some("other"), "it is shared".into());
    for functions in [vec![held(Some(DEVICE)), shared], vec![held(Some("other"))]] {
        let row = row_of(
            limit(),
            &functions,
            Behaviour::Honest,
            LINK_BYTES_PER_SECOND,
        );
        assert_eq!((row.enforcement, row.reason), (Enforcement::Gate, None));
        assert!(row.binding && row.functions[1].reason.is_some());
    }
}

#[test]
fn a_limit_on_messages_is_only_as_strong_as_its_pacers() {
    let limit = Limit {
        messages_per_second: Some(1e6),
        ..limit()
    };
    let row = row_of(limit, &[held(Some(DEVICE))], Behaviour::Honest, RATE);
    assert_eq!(row.enforced_by, [Enforcement::Gate, Enforcement::Hardware]);
    assert_eq!(row.enforcement, Enforcement::Gate);
}
