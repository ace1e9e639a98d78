//! The real monitor, driven in tmux.

use cordon_dashboards::monitor::{self, Feed, ReplaySource};
use cordon_model::Snapshot;

use crate::common::terminal::Terminal;
use crate::common::verbs::*;
use crate::common::*;

fn click(column: u32, row: u32) -> String {
    format!(r"-l $'\e[<0;{column};{row}M'")
}

#[test]
fn every_view_and_key_works_on_live_load_and_across_a_restart_of_the_daemon() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    sandbox.write(
        "policy.toml",
        &limits(
            &cgroup,
            &[("", "rate = '80 Mbit/s'"), ("/heavy", "weight = 300")],
        ),
    );
    let start_daemon = || {
        sandbox.attach(&format!(
            "cordon daemon --rdma-source gate --policy policy.toml --cgroup {}",
            cgroup.path
        ))
    };
    let daemon = start_daemon();
    let run = |below| {
        format!(
            "{} cordon run --cgroup {}/{below} -- post_stream",
            on_fake_provider(),
            cgroup.path
        )
    };
    let [mut heavy, _light] = ["heavy", "light"].map(|below| Stream::start(&sandbox, &run(below)));

    let terminal = Terminal::running(&sandbox, "cordon top");
    terminal.await_text("binding");
    terminal.follow(&[
        ("b", "MiB/s"),
        ("b", "Mbit/s"),
        ("'?'", "sort by the next column"),
        ("x 2", "Queue pairs"),
        ("j", "2 of 2"),
        ("k", "1 of 2"),
        ("G", "2 of 2"),
        ("g Enter", "/heavy · 1 of 1"),
        ("l", "peer"),
        ("d", "j k scroll"),
        ("h h h r", "rate▴"),
        ("s", "sent▾"),
        ("/ L I G H Enter", "filter: LIGH · 1 of 1"),
        ("Escape", "of 2"),
        ("v", "msgs/s"),
        ("v", "source"),
        ("Tab", "└ heavy"),
        ("j p", "Pause (y/n)"),
        ("n", "? help"),
        ("p y", "/heavy is paused"),
    ]);
    heavy.await_standstill();
    terminal.await_text("! /cordon-test");
    terminal.follow(&[("p", "Resume (y/n)"), ("y", "is resumed")]);
    heavy.await_more();
    terminal.follow(&[
        ("4", "heaviest sequence"),
        ("v", "nanosleep"),
        ("5", "add `invariants`"),
        ("6", "lost events"),
        ("BTab Space", "frozen"),
        ("Space", " up 0:"),
        (&click(16, 1), "Queue pairs"),
        (&click(5, 3), "job▴"),
        (&click(5, 5), "2 of 2"),
    ]);

    terminal.tmux("resize-window -x 10 -y 3");
    terminal.tmux("resize-window -x 200 -y 60");
    terminal.await_text("program");
    daemon.interrupt();
    terminal.await_text("not updating: no daemon is listening");
    let _daemon = start_daemon();
    eventually("it updates again", || {
        !terminal.screen().contains("not updating")
    });
    terminal.follow(&[("q", "status 0")]);
    terminal.assert_restored();
}

#[test]
fn without_a_daemon_it_traces_by_itself_and_a_signal_restores_the_terminal() {
    for signal in ["TERM", "INT"] {
        let sandbox = Sandbox::new();
        let mut program = sandbox.spawn("known_calls in-steps 123");
        let terminal = Terminal::running(&sandbox, &format!("cordon top -p {}", program.pid()));
        terminal.await_text("q quit");
        program.send_line();
        terminal.follow(&[("4", "known_calls"), ("v", "123"), ("p", "needs a daemon")]);
        sandbox.run(&format!("kill -{signal} $(cat pid)"));
        terminal.assert_restored();
    }
}

#[test]
fn anybody_can_step_and_seek_through_the_sample() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    sandbox.run(&format!("install -m 644 {PROJECT}/examples/node.cordon ."));
    let terminal = Terminal::running(
        &sandbox,
        &format!("{AS_NOBODY} env NO_COLOR=1 ./cordon top --replay node.cordon"),
    );
    terminal.await_text("▶ 0:0");
    terminal.follow(&[("Space '{'", "■ 0:01/"), ("']' ']' Right", "■ 0:22/")]);
    let reached_forwards = terminal.screen();
    terminal.follow(&[("']' Left Left Right Right", "■ 0:32/"), ("'['", "■ 0:22/")]);
    assert_eq!(terminal.screen(), reached_forwards);
    assert!(!terminal.tmux("capture-pane -pe").contains("[38;"));
    terminal.follow(&[
        ("p", "this is a recording"),
        ("'}' 5", "lock-order"),
        ("Space", "▶ 0:0"),
        ("C-c", "status 0"),
    ]);
}

#[test]
fn a_command_opens_on_its_calls_and_its_findings_have_call_sites() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "small-writes-slow 20000; exec sleep 60");
    let terminal = Terminal::running(&sandbox, "cordon top -- sh job");
    terminal.await_text("heaviest sequence");
    terminal.await_text("log_line");
    terminal.follow(&[("v v Enter", "small-writes.c:")]);
    terminal.follow(&[("q", "status")]);
}

/// A recording of which only the first two seconds can be read.
struct Stuck;

impl ReplaySource for Stuck {
    fn seconds(&self) -> u64 {
        9
    }

    fn snapshot_at(&mut self, second: u64) -> Result<Snapshot, String> {
        if second > 2 {
            loop {
                std::thread::park();
            }
        }
        Ok(Snapshot::default())
    }
}

/// Runs the test of this name again inside a terminal, where it is to be the monitor.
fn as_the_monitor<'a>(sandbox: &'a Sandbox, test: &str) -> Terminal<'a> {
    let suite = std::env::current_exe().unwrap();
    let suite = suite.display();
    let command = format!("env RUST_BACKTRACE=0 BE_THE_MONITOR=1 {suite} --nocapture {test}");
    Terminal::running(sandbox, &command)
}

#[test]
fn no_key_waits_behind_a_seek() {
    if std::env::var_os("BE_THE_MONITOR").is_some() {
        return monitor::run(Feed::replay(Stuck), &mut || false).unwrap();
    }
    let sandbox = Sandbox::new();
    let terminal = as_the_monitor(&sandbox, "no_key_waits_behind");
    terminal.await_text("/0:09");
    terminal.follow(&[
        ("'}'", "… 0:09/"),
        ("'?'", "sort by the next column"),
        ("x '{' Right", "■ 0:02/"),
        ("Left", "■ 0:01/"),
        ("'}' q", "status 0"),
    ]);
}

struct Panicking;

impl ReplaySource for Panicking {
    fn seconds(&self) -> u64 {
        9
    }

    fn snapshot_at(&mut self, second: u64) -> Result<Snapshot, String> {
        assert!(second < 2, "as planned");
        Ok(Snapshot::default())
    }
}

#[test]
fn a_panic_restores_the_terminal() {
    if std::env::var_os("BE_THE_MONITOR").is_some() {
        return monitor::run(Feed::replay(Panicking), &mut || false).unwrap();
    }
    let sandbox = Sandbox::new();
    let terminal = as_the_monitor(&sandbox, "a_panic_restores");
    terminal.assert_restored();
    terminal.await_text("as planned");
}
