/*
 * A thread joins another while it holds a lock that the other needs. A timer keeps the program alive.
 * Shows: (main) waits for the end of thread
 * Shows: (worker) waits for `java.util.concurrent.locks.ReentrantLock`
 * Shows: (main) holds
 */
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.locks.ReentrantLock;

public class JoinUnderLock {
    public static void main(String[] arguments) throws InterruptedException {
        TimerTask tick = new TimerTask() {
            @Override
            public void run() {}
        };
        new Timer().schedule(tick, 0, 50);

        ReentrantLock lock = new ReentrantLock();
        Thread worker = new Thread(lock::lock, "worker");
        lock.lock();
        worker.start();
        System.out.println("ready");
        worker.join();
    }
}
