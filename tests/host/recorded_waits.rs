//! What a recording holds about waits, against what the program measured of itself.

use std::collections::BTreeMap;
use std::fs::{self, File};

use cordon_model::{
    Call, DescriptorInfo, EarlierCall, Event, FileKind, Frame, Op, Sample, StackId, ThreadId,
    ThreadInfo, ThreadTimes, Timeout,
};

use crate::common::*;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// The events of the recording `t`, by kind.
#[derive(Default)]
struct Recording {
    has_waits: bool,
    calls: Vec<Call>,
    earlier_calls: Vec<EarlierCall>,
    threads: BTreeMap<ThreadId, ThreadInfo>,
    times: Vec<ThreadTimes>,
    descriptors: BTreeMap<i32, DescriptorInfo>,
    stacks: BTreeMap<StackId, Vec<Frame>>,
}

impl Recording {
    fn read(sandbox: &Sandbox) -> Self {
        let mut found = Self::default();
        let file = File::open(sandbox.path("t")).unwrap();
        cordon_store::read_recording(file, |event| found.keep(event)).unwrap();
        found
    }

    fn keep(&mut self, event: Event) {
        match event {
            Event::Start(run) => self.has_waits = run.has_waits,
            Event::Call(call) => self.calls.push(call),
            Event::EarlierCall(call) => self.earlier_calls.push(*call),
            Event::Thread(thread) => drop(self.threads.insert(thread.id, thread)),
            Event::ThreadTimes(times) => self.times.push(times),
            Event::Descriptor(file) => drop(self.descriptors.insert(file.fd, file)),
            Event::Stack { id, frames } => drop(self.stacks.insert(id, frames)),
            _ => {}
        }
    }

    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Call> {
        let calls = self.calls.iter();
        calls.filter(move |call| call.syscall.name() == name)
    }

    fn first<'a>(&'a self, name: &'a str) -> &'a Call {
        self.named(name).next().unwrap()
    }

    fn last_times(&self, thread: ThreadId) -> ThreadTimes {
        let times = self.times.iter().rfind(|times| times.thread == thread);
        *times.unwrap()
    }

    fn is_in(&self, sample: Option<Sample>, function: &str) -> bool {
        let frames = sample.map_or(&[][..], |sample| &self.stacks[&sample.stack]);
        frames.iter().any(|frame| frame.function == function)
    }
}

/// A scenario of `timed_waits`, recorded, and the figures that it printed.
struct Scenario {
    sandbox: Sandbox,
    recording: Recording,
    printed: BTreeMap<String, u64>,
}

fn record(command: &str) -> Scenario {
    let sandbox = Sandbox::new();
    let output = sandbox.run(&format!("cordon record -o t -- {command}"));
    let figure = |line: &str| {
        let (name, value) = line.split_once(' ').unwrap();
        (name.to_owned(), value.parse().unwrap())
    };
    Scenario {
        recording: Recording::read(&sandbox),
        printed: output.lines().map(figure).collect(),
        sandbox,
    }
}

/// The slack is for the time that a hypervisor takes, which each side counts in its own way.
#[track_caller]
fn assert_near(what: &str, found: u64, truth: u64) {
    println!("{what}: {found}, against {truth}");
    assert!(found.abs_diff(truth) <= truth / 4, "{what}");
}

#[test]
fn blocked_time_leaves_out_work_and_the_wait_for_a_cpu() {
    let Scenario {
        recording, printed, ..
    } = record("timed_waits blocked");
    assert!(recording.has_waits);
    let main = recording.calls[0].thread;
    for name in ["clock_nanosleep", "write", "poll"] {
        let calls = recording.named(name).filter(|call| call.thread == main);
        let blocked_ns = calls.filter_map(|call| call.blocked_ns).sum();
        assert_near(name, blocked_ns, printed[name]);
    }
    let has_no_sleep = |call: &Call| call.blocked_ns.is_none();
    assert!(recording.named("getrusage").all(has_no_sleep));

    let times = recording.last_times(main);
    assert_near("CPU", times.on_cpu_ns, printed["cpu"]);
    assert_near("runnable", times.runnable_ns.unwrap(), printed["runnable"]);
    assert_near("faults", times.minor_faults, printed["faults"]);
}

#[test]
fn a_process_that_lives_for_less_than_a_tick_has_its_cpu_time() {
    let Scenario {
        recording, printed, ..
    } = record("timed_waits brief");
    let main = recording.calls[0].thread;
    let children = recording.threads.keys().filter(|&&thread| thread != main);
    let cpu_ns: Vec<_> = children
        .map(|&child| recording.last_times(child).on_cpu_ns)
        .collect();
    assert_eq!(cpu_ns.len(), 50);
    assert!(cpu_ns.iter().all(|&time_ns| time_ns > MS / 2), "{cpu_ns:?}");
    assert!(cpu_ns.iter().sum::<u64>() < printed["children"] * 5 / 4);
}

fn timeouts_of(recording: &Recording, name: &str) -> Vec<Option<Timeout>> {
    recording.named(name).map(Call::timeout).collect()
}

#[test]
fn a_timeout_is_a_length_of_time_or_unknown() {
    let recording = record("timed_waits timeouts").recording;
    let after = |time_ns| Some(Timeout::After(time_ns));
    let never = Some(Timeout::Never);
    let of = |name| timeouts_of(&recording, name);
    assert_eq!(of("nanosleep"), [after(3 * MS), after(2 * MS)]);
    assert_eq!(of("select"), [after(2 * SECOND + MS / 2)]);
    assert_eq!([of("pselect6"), of("poll")], [[never], [never]]);
    assert_eq!(of("ppoll"), [after(0)]);
    assert_eq!(of("clock_nanosleep"), [None], "on a CPU clock");
    let deadlines = [after(500 * SECOND), after(700 * SECOND)];
    assert_eq!(of("futex")[..4], [after(3 * MS), never, None, None]);
    assert_eq!(of("futex")[4..], deadlines);

    assert_eq!(recording.first("poll").polled_fd(), None);
    assert_eq!(recording.first("ppoll").polled_fd(), Some(40));
}

#[test]
fn a_deadline_on_a_shifted_clock_is_unknown() {
    let shifted = "unshare --time --monotonic 9000 --fork timed_waits timeouts";
    let timeouts = timeouts_of(&record(shifted).recording, "futex");
    let deadlines = [None, Some(Timeout::After(700 * SECOND))];
    assert!(timeouts.ends_with(&deadlines), "{timeouts:?}");
}

#[test]
fn sockets_have_their_addresses_and_options_and_nothing_beside_them() {
    let Scenario {
        sandbox,
        recording,
        printed,
    } = record("timed_waits sockets");
    let addresses = |name| -> Vec<_> {
        let text = |call: &Call| String::from_utf8_lossy(call.address().unwrap()).into_owned();
        recording.named(name).map(text).collect()
    };
    let server = format!("127.0.0.1:{}", printed["port"]);
    let client = format!("127.0.0.1:{}", printed["client_port"]);
    assert_eq!(addresses("bind"), ["127.0.0.1:0"]);
    assert_eq!(addresses("connect"), [&server, "no-such.sock", "@name"]);
    assert_eq!(addresses("accept"), [client]);
    assert_eq!(addresses("sendto"), ["[::1]:80"]);

    let option = |set: &Call| (set.args.fd2, set.args.flags, set.option_value());
    let options: Vec<_> = recording.named("setsockopt").map(option).collect();
    assert_eq!(options, [(6, 1, Some(1)), (6, 13, None)]);
    assert_eq!(recording.first("epoll_ctl").args.len, 0x8000_0001);
    let is_spawn = |call: &&Call| call.syscall.signature().op == Op::Spawn;
    let spawn = recording.calls.iter().find(is_spawn).unwrap();
    assert_eq!(spawn.spawns_thread(), Some(true));

    let report = sandbox.report();
    for words in ["connections to", "connections accepted on"] {
        let name = format!("timed_waits: {words} {server}");
        let mut files = report.list("files").iter();
        let file = files.find(|file| file["name"] == name).unwrap();
        assert_eq!(file["bytes_written"], 1, "{name}");
    }
}

#[test]
fn few_samples_give_each_site_its_share_of_the_blocked_time() {
    let recording = record("timed_waits sites").recording;
    let sleeps = || recording.named("clock_nanosleep");
    for (function, length_ns) in [
        ("often", MS / 10),
        ("seldom", 3 * MS),
        ("only_once", 50 * MS),
    ] {
        let is_its = |call: &&Call| call.timeout() == Some(Timeout::After(length_ns));
        let truth: u64 = sleeps()
            .filter(is_its)
            .flat_map(|call| call.blocked_ns)
            .sum();
        let sampled = sleeps().filter(|call| recording.is_in(call.sample, function));
        let sampled_us: u64 = sampled
            .map(|call| u64::from(call.sample.unwrap().blocked_us))
            .sum();
        // About a hundred samples each, so this is five standard deviations.
        let error = (sampled_us * 1000).abs_diff(truth);
        assert!(
            error < truth / 2,
            "{function}: {sampled_us} us of {truth} ns"
        );
    }
    let samples = sleeps().flat_map(|call| call.sample);
    let by_time = samples.filter(|sample| sample.blocked_us > 0).count() as u64;
    let run_ns = recording.calls.last().unwrap().start_ns;
    assert!(by_time < 200 + 250 * run_ns / SECOND, "{by_time}");
}

/// Whether all its threads are asleep in these system calls.
fn is_asleep_in(pid: u32, numbers: &[&str]) -> bool {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let number = |task: fs::DirEntry| {
        let line = fs::read_to_string(task.path().join("syscall")).unwrap();
        line.split(' ').next().unwrap().to_owned()
    };
    tasks.flatten().map(number).eq(numbers.iter().copied())
}

/// `target` gives the flags that attach to the process.
fn check_sleepers(sandbox: &Sandbox, environment: &str, target: impl Fn(u32) -> String) {
    const READ: &str = "0";
    const PAUSE: &str = "34";
    let mut program = sandbox.spawn("timed_waits stuck");
    let server = program.await_stdout("port").replace("port ", "127.0.0.1:");
    let pid = program.pid();
    eventually("both sleep", || is_asleep_in(pid, &[READ, READ]));
    let command = format!("env {environment} cordon record -o t {}", target(pid));
    let cordon = sandbox.attach(&command);
    sandbox.run("sleep 0.2");
    program.send_line();
    eventually("it pauses", || is_asleep_in(pid, &[PAUSE, READ]));
    sandbox.run("sleep 0.2");
    cordon.interrupt();
    let counts = [("write".into(), 1), ("pause".into(), 1)];
    assert_eq!(sandbox.report().counts(), counts.into());

    let recording = Recording::read(sandbox);
    let [cue, reply] = &recording.earlier_calls[..] else {
        panic!("{:?}", recording.earlier_calls);
    };
    let summary = |call: &EarlierCall| (call.syscall.name(), call.args.fd, call.result);
    assert_eq!(summary(cue), ("read".into(), 0, Some(1)));
    assert_eq!(summary(reply), ("read".into(), 51, None));
    let pause = recording.first("pause");
    assert_eq!(pause.duration_ns, None);
    assert!(cue.blocked_ns > 150 * MS, "{cue:?}");
    assert!(pause.blocked_ns > Some(150 * MS), "{pause:?}");
    assert!(reply.blocked_ns > cue.blocked_ns + 150 * MS);
    assert!(recording.is_in(cue.sample, "await_cue"));
    assert!(recording.is_in(reply.sample, "await_reply"));
    assert!(recording.is_in(pause.sample, "await_nothing"));

    let name = |thread| recording.threads[&thread].name.as_deref();
    assert_eq!(
        [name(cue.thread), name(reply.thread)],
        [None, Some("client")]
    );
    let times = recording.last_times(reply.thread);
    assert_eq!((times.on_cpu_ns, times.runnable_ns), (0, Some(0)));
    assert!(times.until_ns - times.from_ns >= reply.blocked_ns);

    let socket = |fd| {
        let descriptor = &recording.descriptors[&fd];
        let socket = descriptor.socket.clone().unwrap();
        (descriptor.kind, socket.local, socket.no_delay)
    };
    let server = Some(server);
    assert_eq!(socket(51), (FileKind::Stream, None, Some(true)));
    assert_eq!(
        socket(52),
        (FileKind::Connection, server.clone(), Some(false))
    );
    assert_eq!(
        recording.descriptors[&51].socket.clone().unwrap().peer,
        server
    );
}

#[test]
fn waits_that_cross_either_end_of_the_run_are_seen_and_only_the_later_count() {
    let by_pid = |pid| format!("-p {pid}");
    check_sleepers(&Sandbox::new(), "", by_pid);
    check_sleepers(&Sandbox::new(), "CORDON_WITHOUT_HELPERS=bpf_loop", by_pid);
}

#[test]
fn the_sleeping_threads_of_a_cgroup_are_seen_too() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    check_sleepers(&sandbox, "", |pid| {
        cgroup.adopt("deep/down", pid);
        format!("--cgroup {}", cgroup.path)
    });
}
