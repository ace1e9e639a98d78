/*
 * A monitor's holder is slow, and a pool is idle.
 * Shows: for the monitor of `java.lang.Object`
 * Shows: (slow) holds
 */
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

public class SlowMonitor {
    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(2);
        pool.submit(() -> {}).get();

        Object monitor = new Object();
        CountDownLatch held = new CountDownLatch(1);
        Thread slow = new Thread(() -> {
            synchronized (monitor) {
                held.countDown();
                try {
                    Thread.sleep(1000L * Integer.parseInt(arguments[0]));
                } catch (InterruptedException error) {
                    throw new IllegalStateException(error);
                }
            }
        }, "slow");
        slow.start();
        held.await();
        System.out.println("ready");
        synchronized (monitor) {
            pool.shutdown();
        }
    }
}
