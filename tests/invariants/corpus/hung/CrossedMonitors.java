/*
 * Two daemon threads take two monitors in opposite orders, while the main thread sleeps.
 * Shows: 2 threads wait for one another
 * Shows: (the first of two accountants) waits for the monitor of `CrossedMonitors$Account`
 * Shows: CrossedMonitors.transfer at CrossedMonitors.java:
 */
import java.util.concurrent.Phaser;

public class CrossedMonitors {
    static class Account {
        int balance;
    }

    static final Phaser bothHoldOne = new Phaser(2);

    static void transfer(Account from, Account to) {
        synchronized (from) {
            bothHoldOne.arriveAndAwaitAdvance();
            synchronized (to) {
                to.balance += from.balance;
            }
        }
    }

    static void start(String name, Account from, Account to) {
        Thread thread = new Thread(() -> transfer(from, to), name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] arguments) throws InterruptedException {
        Account savings = new Account(), current = new Account();
        start("the first of two accountants", savings, current);
        start("the second", current, savings);
        System.out.println("ready");
        Thread.sleep(Long.MAX_VALUE);
    }
}
