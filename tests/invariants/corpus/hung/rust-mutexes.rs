//! Two threads take two mutexes in opposite orders, and `main` joins them.
//! Shows: Rust mutex `rust_mutexes::SAVINGS
//! Shows: rust_mutexes::transfer at

use std::sync::{Barrier, Mutex};
use std::thread;

static SAVINGS: Mutex<u64> = Mutex::new(100);
static CURRENT: Mutex<u64> = Mutex::new(100);

#[inline(never)]
fn transfer(from: &Mutex<u64>, to: &Mutex<u64>, both_hold_one: &Barrier) {
    let mut from = from.lock().unwrap();
    both_hold_one.wait();
    *to.lock().unwrap() += 1;
    *from -= 1;
}

fn main() {
    let both_hold_one = Barrier::new(2);
    println!("ready");
    thread::scope(|scope| {
        scope.spawn(|| transfer(&SAVINGS, &CURRENT, &both_hold_one));
        scope.spawn(|| transfer(&CURRENT, &SAVINGS, &both_hold_one));
    });
}
