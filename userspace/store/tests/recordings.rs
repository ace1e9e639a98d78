//! What is written comes back, and damage costs no more than it must.

use cordon_model::{
    Args, Call, DescriptorLink, Event, Extras, OffCpu, PackedTimeout, PathBytes, Pointee, Sample,
    StackId, Syscall, ThreadId,
};
use cordon_store::{Condition, ReadError, Reader, Writer, read_recording};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HEADER_BYTES: usize = 12;
const FRAME_BYTES: usize = 12;

fn write(events: &[Event], limit: Option<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, limit).unwrap();
    for event in events {
        writer.write(event).unwrap();
    }
    assert_eq!(writer.finish().unwrap(), bytes.len() as u64);
    bytes
}

fn read(bytes: &[u8]) -> Result<(Vec<Event>, Condition), ReadError> {
    let mut events = Vec::new();
    let mut reader = Reader::open(bytes)?.with_extras();
    while reader.next_block(&mut |event| events.push(event))? {}
    Ok((events, reader.condition()))
}

fn or_zero<T: Arbitrary + Default + Clone + 'static>() -> impl Strategy<Value = T> {
    prop_oneof![Just(T::default()), any::<T>()]
}

fn any_path() -> impl Strategy<Value = Option<PathBytes>> {
    any::<Option<Vec<u8>>>().prop_map(|path| path.map(Into::into))
}

prop_compose! {
    fn any_args()(fd: i32, fd2: i32, len: u64, offset: i64, flags: u64) -> Args {
        Args { fd, fd2, len, offset, flags }
    }
}

prop_compose! {
    fn any_sample()(stack in any::<u32>(), weight in or_zero::<u16>(), blocked_us in or_zero::<u32>()) -> Sample {
        Sample { stack: StackId(stack), weight, blocked_us }
    }
}

prop_compose! {
    fn any_pointee()(position: u8, is_output: bool, is_cut: bool, bytes: Vec<u8>) -> Pointee {
        Pointee { position, is_output, is_cut, bytes }
    }
}

prop_compose! {
    fn any_link()(
        fd in any::<i32>(),
        (is_new, is_deleted) in any::<(bool, bool)>(),
        target in any_path(),
    ) -> DescriptorLink {
        DescriptorLink { fd, is_new, target, is_deleted }
    }
}

prop_compose! {
    fn any_extras()(
        registers in any::<[Option<u64>; 6]>(),
        pointees in prop::collection::vec(any_pointee(), 0..3),
        links in prop::collection::vec(any_link(), 0..3),
    ) -> Box<Extras> {
        Box::new(Extras { registers, pointees, links })
    }
}

prop_compose! {
    fn any_call()(
        thread in prop_oneof![0..3u64, any::<u64>()].prop_map(ThreadId),
        syscall in any::<u16>().prop_map(Syscall),
        start_ns in any::<u64>(),
        duration_ns in any::<Option<u64>>(),
        result in any::<Option<i64>>(),
        args in any_args(),
        path in any_path(),
        path2 in any_path(),
        off_cpu in prop::sample::select(&[None, Some(OffCpu::Slept), Some(OffCpu::Preempted)][..]),
        sample in prop::option::of(any_sample()),
        (timeout, blocked_ns) in (or_zero::<u64>(), any::<Option<u64>>()),
        extras in prop::option::weighted(0.3, any_extras()),
    ) -> Call {
        Call {
            extras,
            thread, syscall, start_ns, duration_ns, result, args, path, path2, off_cpu, sample,
            packed_timeout: PackedTimeout(timeout),
            // Beside a duration it is rounded.
            blocked_ns: blocked_ns.filter(|_| duration_ns.is_none()),
        }
    }
}

fn any_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => any_call().prop_map(Event::Call),
        1 => any::<u64>().prop_map(|time_ns| Event::Tick { time_ns }),
        1 => any::<String>().prop_map(Event::Warning),
    ]
}

/// Blocks of one call and one tick each.
fn blocks(count: u64) -> Vec<Event> {
    let call = |n: u64| Call {
        start_ns: n.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        ..Call::default()
    };
    (0..count)
        .flat_map(|n| [Event::Call(call(n)), Event::Tick { time_ns: n }])
        .collect()
}

/// Where each block ends, and then the end mark.
fn frame_ends(bytes: &[u8]) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut at = HEADER_BYTES;
    while let Some(length) = bytes[at..].first_chunk() {
        at += FRAME_BYTES + u32::from_le_bytes(*length) as usize;
        ends.push(at);
    }
    ends
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_come_back_unchanged(events in prop::collection::vec(any_event(), 0..200)) {
        let (found, condition) = read(&write(&events, None)).unwrap();
        prop_assert_eq!(found, events);
        prop_assert!(!condition.cut && condition.damaged_blocks == 0);
    }

    #[test]
    fn extras_are_read_only_when_asked_for(
        mut events in prop::collection::vec(any_event(), 0..50),
    ) {
        let mut found = Vec::new();
        read_recording(&write(&events, None)[..], |event| found.push(event)).unwrap();
        for event in &mut events {
            if let Event::Call(call) = event {
                call.extras = None;
            }
        }
        prop_assert_eq!(found, events);
    }

    #[test]
    fn blocked_time_comes_back_within_a_sixteenth_of_the_smaller_part(
        times in prop::collection::vec((any::<u64>(), 1..64u32, any::<u64>(), 1..64u32), 100),
    ) {
        for (blocked, blocked_shift, awake, awake_shift) in times {
            let (blocked_ns, awake_ns) = (blocked >> blocked_shift, awake >> awake_shift);
            let call = Call {
                duration_ns: Some(blocked_ns + awake_ns),
                blocked_ns: Some(blocked_ns),
                ..Call::default()
            };
            let (found, _) = read(&write(&[Event::Call(call)], None)).unwrap();
            let [Event::Call(found)] = &found[..] else { panic!("{found:?}") };
            let error_ns = found.blocked_ns.unwrap().abs_diff(blocked_ns);
            prop_assert!(error_ns <= (blocked_ns.min(awake_ns) / 16).clamp(128, 16_384));
        }
    }

    #[test]
    fn a_size_limit_holds_and_keeps_a_prefix(
        events in prop::collection::vec(any_event(), 400..600),
        limit in 8192..20_000u64,
    ) {
        let bytes = write(&events, Some(limit));
        prop_assert!(bytes.len() as u64 <= limit);
        let (mut found, condition) = read(&bytes).unwrap();
        prop_assert!(!condition.cut);
        let last = found.pop();
        prop_assert!(matches!(last, Some(Event::Warning(text)) if text.contains("size limit")));
        prop_assert!(!found.is_empty() && events.starts_with(&found));
    }
}

#[test]
fn a_file_cut_anywhere_opens_up_to_its_last_whole_block() {
    let events = blocks(4);
    let bytes = write(&events, None);
    let block_ends = &frame_ends(&bytes)[..4];
    for size in HEADER_BYTES..bytes.len() {
        let (found, condition) = read(&bytes[..size]).unwrap();
        let whole = block_ends.iter().filter(|&&end| end <= size).count();
        assert_eq!(found, events[..2 * whole], "cut at {size}");
        assert!(condition.cut);
    }
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    let bytes = write(&blocks(2), None);
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let noticed = read(&damaged).map_or(true, |(_, condition)| {
            condition.cut || condition.damaged_blocks > 0
        });
        assert!(noticed, "bit {bit}");
    }
}

#[test]
fn a_damaged_block_costs_only_itself() {
    let events = blocks(3);
    let mut bytes = write(&events, None);
    let second_end = frame_ends(&bytes)[1];
    bytes[second_end - 1] ^= 1;
    let (found, condition) = read(&bytes).unwrap();
    assert_eq!(
        found,
        [&events[..2], &[Event::Break], &events[4..]].concat()
    );
    assert_eq!(
        condition,
        Condition {
            whole_blocks: 3,
            damaged_blocks: 1,
            lost_calls: 1,
            unknown_events: 0,
            cut: false
        }
    );
}

#[test]
fn the_calls_of_any_block_that_is_damaged_or_cut_out_are_counted_as_lost() {
    let mut events = Vec::new();
    for calls in [3, 5, 7] {
        events.extend(vec![Event::Call(Call::default()); calls]);
        events.push(Event::Tick { time_ns: 1 });
    }
    let bytes = write(&events, None);
    let bounds = [vec![HEADER_BYTES], frame_ends(&bytes)].concat();
    for (block, calls) in [3, 5, 7].into_iter().enumerate() {
        let (start, end) = (bounds[block], bounds[block + 1]);
        let cut_out = [&bytes[..start], &bytes[end..]].concat();
        let mut flipped = bytes.clone();
        flipped[end - 1] ^= 1;
        for damaged in [cut_out, flipped] {
            let (found, condition) = read(&damaged).unwrap();
            assert_eq!((condition.damaged_blocks, condition.lost_calls), (1, calls));
            assert!(found.contains(&Event::Break));
        }

        let repeated = [&bytes[..end], &bytes[start..]].concat();
        let (mut found, condition) = read(&repeated).unwrap();
        found.retain(|event| *event != Event::Break);
        assert_eq!(found, events);
        assert_eq!((condition.damaged_blocks, condition.lost_calls), (1, 0));
    }
}

#[test]
fn joined_recordings_are_both_read() {
    let (found, _) = read(&write(&blocks(2), None).repeat(2)).unwrap();
    assert_eq!(found, [blocks(2), blocks(2)].concat());
}

#[test]
fn other_files_are_refused_by_cause() {
    assert!(matches!(read(b""), Err(ReadError::Empty)));
    assert!(matches!(
        read(b"#!/bin/sh\necho hello\n"),
        Err(ReadError::NotARecording)
    ));
    assert!(matches!(
        read(b"\x89CORDON\n\x63\0\0\0"),
        Err(ReadError::Version(99))
    ));
}

#[test]
fn a_path_beyond_the_kernels_limit_is_damage() {
    for (length, damaged_blocks) in [(4096, 0), (4097, 1)] {
        let call = Call {
            path: Some(vec![b'a'; length].into()),
            ..Call::default()
        };
        let (_, condition) = read(&write(&[Event::Call(call)], None)).unwrap();
        assert_eq!(condition.damaged_blocks, damaged_blocks);
    }
}
