//! A command on a terminal behaves under cordon as it does under strace, which runs the same steps.

use crate::common::terminal::Terminal;
use crate::common::*;
use crate::signals::{WRAPPERS, assert_output_finished};

const STRACE: &str = "strace -f -o log";
const RECORD: &str = WRAPPERS[0];

/// Counts Ctrl-C and Ctrl-\, and echoes lines. Like an editor, it tidies up before it stops.
const REPL: &str = "
import os, signal, sys, time
count = 0
def count_it(number, frame):
    global count
    count += 1
    os.write(1, f' signal {count};\\n'.encode())
def suspend(number, frame):
    time.sleep(0.2)
    os.write(1, b' tidied\\n')
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTSTP)
    os.write(1, b'resumed\\n')
signal.signal(signal.SIGINT, count_it)
signal.signal(signal.SIGQUIT, count_it)
signal.signal(signal.SIGTSTP, suspend)
print('listening', flush=True)
for line in sys.stdin:
    print(f'read {line.strip()} after {count}', flush=True)
sys.exit(7)
";

/// An interactive shell, which has job control, with this line typed into it.
fn shell_with<'a>(sandbox: &'a Sandbox, line: &str) -> Terminal<'a> {
    let terminal = Terminal::running(sandbox, "env PS1=prompt: HISTFILE= bash --norc -i");
    terminal.await_text("prompt:");
    terminal.tmux(&format!("send-keys '{line}' Enter"));
    terminal
}

fn assert_last_status(terminal: &Terminal, status: u8) {
    eventually("the prompt is back", || {
        terminal.screen().trim_end().ends_with("prompt:")
    });
    terminal.follow(&[("'echo ended $?' Enter", &format!("ended {status}"))]);
}

#[test]
fn a_repl_takes_any_number_of_keys_and_survives_ctrl_z() {
    for tracer in [STRACE, RECORD, WRAPPERS[1]] {
        let sandbox = Sandbox::new();
        sandbox.write("repl.py", REPL);
        let terminal = shell_with(&sandbox, &format!("{tracer} -- /usr/bin/python3 repl.py"));
        terminal.await_text("listening");
        terminal.follow(&[
            ("C-c", "signal 1;"),
            ("C-c", "signal 2;"),
            (r"'C-\'", "signal 3;"),
            ("C-c", "signal 4;"),
            ("one Enter", "read one after 4"),
            ("C-z", "Stopped"),
        ]);
        // strace stops at once, and holds the command back until it is continued.
        if tracer != STRACE {
            let screen = terminal.screen();
            assert!(screen.find("tidied").unwrap() < screen.find("Stopped").unwrap());
            terminal.follow(&[("fg Enter", "resumed"), ("two Enter", "read two after 4")]);
            terminal.tmux("send-keys C-d");
            assert_last_status(&terminal, 7);
            assert_output_finished(&sandbox, tracer);
        }
    }
}

#[test]
fn ctrl_z_and_fg_leave_a_plain_command_running_and_ctrl_c_stops_a_loop() {
    for tracer in [STRACE, RECORD] {
        let sandbox = Sandbox::new();
        let script =
            format!("for turn in 1 2; do echo turn $turn; {tracer} -- sed s/^/got-/; done");
        sandbox.write("loop", &script);
        let terminal = shell_with(&sandbox, "bash loop");
        terminal.follow(&[
            ("one Enter", "got-one"),
            ("C-z", "Stopped"),
            ("fg Enter", "fg\nbash loop"),
            ("two Enter", "got-two"),
            ("C-c", "^C"),
        ]);
        assert_last_status(&terminal, 130);
        assert!(!terminal.screen().contains("turn 2"), "{tracer}");
        if tracer != STRACE {
            assert_output_finished(&sandbox, tracer);
        }
    }
}

#[test]
fn a_ctrl_z_that_the_command_ignores_does_not_stop_cordon_later() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "trap '' TSTP; echo listening; read line; exit 7");
    let terminal = shell_with(&sandbox, &format!("{RECORD} -- sh job"));
    terminal.await_text("listening");
    terminal.follow(&[("C-z", "^Z")]);
    terminal.tmux("send-keys Enter");
    assert_last_status(&terminal, 7);
}

fn await_exit(sandbox: &Sandbox, pid: &str) {
    eventually("cordon ends", || {
        let state = sandbox.attempt(&format!("ps -o state= -p {pid}")).stdout;
        matches!(state.trim(), "" | "Z")
    });
}

/// The kernel tells only the session's leader, which `ssh -t` and tmux make of cordon itself.
#[test]
fn a_terminal_that_goes_away_ends_the_command_and_the_output_is_finished() {
    for is_leader in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write("job", "echo $PPID >cordon.pid; echo begun; exec sleep 60");
        let record = format!("{RECORD} -- sh job");
        let terminal = if is_leader {
            Terminal::leading(&sandbox, &record)
        } else {
            shell_with(&sandbox, &record)
        };
        terminal.await_text("begun");
        drop(terminal);
        await_exit(&sandbox, sandbox.read("cordon.pid").trim());
        assert!(sandbox.report()["duration_ns"].as_u64() < Some(50_000_000_000));
        assert_output_finished(&sandbox, RECORD);
    }
}

#[test]
fn the_monitor_ends_with_its_terminal() {
    let sandbox = Sandbox::new();
    let program = sandbox.spawn("cat");
    let terminal = Terminal::running(&sandbox, &format!("cordon top -p {}", program.pid()));
    terminal.await_text("q quit");
    drop(terminal);
    await_exit(&sandbox, sandbox.read("pid").trim());
}

#[test]
fn a_recording_is_not_written_to_a_terminal() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::running(&sandbox, "cordon record -o - -- touch ran");
    terminal.await_text("status 2");
    assert!(terminal.screen().contains("terminal") && !sandbox.path("ran").exists());
}
