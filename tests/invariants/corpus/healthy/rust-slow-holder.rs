//! One thread sleeps with a mutex held. Another waits for it, and a third for a message.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

fn main() {
    let seconds = std::env::args().nth(1).unwrap().parse().unwrap();
    let total = Mutex::new(0);
    let (sender, receiver) = channel();
    thread::scope(|scope| {
        let held = total.lock().unwrap();
        scope.spawn(|| sender.send(*total.lock().unwrap()).unwrap());
        scope.spawn(move || receiver.recv().unwrap());
        println!("ready");
        thread::sleep(Duration::from_secs(seconds));
        drop(held);
    });
}
