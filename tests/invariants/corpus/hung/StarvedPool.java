/*
 * A pool's only thread waits for a task that is queued behind its own.
 * Shows: Every thread of process
 * Shows: (pool-1-thread-1) waits for `java.util.concurrent.FutureTask`
 * Shows: StarvedPool.main at StarvedPool.java:
 */
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

public class StarvedPool {
    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(1);
        System.out.println("ready");
        pool.submit(() -> pool.submit(() -> 1).get()).get();
    }
}
