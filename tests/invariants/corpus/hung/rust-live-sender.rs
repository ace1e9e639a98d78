//! The receiver's loop ends when every sender has been dropped, and `main` still has one.
//! Shows: Rust channel

use std::sync::mpsc::channel;
use std::thread;

fn main() {
    let (sender, receiver) = channel::<u32>();
    let consumer = thread::spawn(move || receiver.iter().sum::<u32>());
    sender.send(1).unwrap();
    println!("ready");
    println!("{}", consumer.join().unwrap());
}
