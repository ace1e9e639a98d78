//! Takes a lock, and then waits for its input to end. It is also built as a library.

use std::io::{self, Read};
use std::sync::Mutex;

static COUNT: Mutex<u32> = Mutex::new(0);

#[unsafe(no_mangle)]
pub extern "C" fn count() {
    *COUNT.lock().unwrap() += 1;
}

pub fn main() {
    count();
    println!("waiting");
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}
