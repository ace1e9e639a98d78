//! The only thread asks to write while its own guard for reading lives on.
//! Shows: No other thread is left
//! Shows: Rust rwlock

use std::hint::black_box;
use std::sync::RwLock;

fn main() {
    let cache = black_box(RwLock::new(None));
    let cached = cache.read().unwrap();
    println!("ready");
    if cached.is_none() {
        *cache.write().unwrap() = Some(1);
    }
}
