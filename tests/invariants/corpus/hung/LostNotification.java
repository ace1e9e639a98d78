/*
 * The main thread notifies before its worker waits, and returns. The JVM cannot exit.
 * Shows: (worker) waits for a notification on class `LostNotification`
 * Shows: waits for the end of every thread that is not a daemon
 */
public class LostNotification {
    static synchronized void announce() {
        LostNotification.class.notifyAll();
    }

    static synchronized void await() {
        try {
            LostNotification.class.wait();
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        announce();
        new Thread(LostNotification::await, "worker").start();
        System.out.println("ready");
    }
}
