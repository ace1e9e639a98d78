/* Settles into the state that its argument names, and prints "ready". */
import java.lang.ref.ReferenceQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

public class JavaWaits {
    interface Work {
        void run() throws Exception;
    }

    static final CountDownLatch never = new CountDownLatch(1);
    static final Object monitor = new Object();
    static Object kept;
    static volatile int calls;

    /** Returns once the thread is in this state. */
    static void start(String name, Thread.State state, Work work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }, name);
        thread.start();
        while (thread.getState() != state) {
            Thread.yield();
        }
    }

    static void inner(Object wanted) {
        synchronized (wanted) {
            calls++;
        }
    }

    static void outer(Object wanted) {
        calls++;
        inner(wanted);
    }

    /** Ends in compiled code, with one method inlined into another. */
    static void hot() {
        Object free = new Object();
        for (int round = 0; round < 20_000; round++) {
            outer(free);
        }
        outer(monitor);
    }

    /** A thread in each sort of wait. The main thread keeps the program alive. */
    static void eachWait() throws Exception {
        start("own notified", Thread.State.WAITING, () -> {
            synchronized (monitor) {
                monitor.wait();
            }
        });
        ReentrantLock lock = new ReentrantLock(true);
        lock.lock();
        synchronized (monitor) {
            monitor.notify();
            start("own compiled", Thread.State.BLOCKED, JavaWaits::hot);
            start("own locker \u03bb", Thread.State.WAITING, lock::lock);
            start("own latch", Thread.State.WAITING, never::await);
            start("own parker", Thread.State.WAITING, LockSupport::park);
            System.gc();
            System.out.println("ready");
            Thread.sleep(Long.MAX_VALUE);
        }
    }

    static void upgrade() {
        ReentrantReadWriteLock lock = new ReentrantReadWriteLock();
        lock.readLock().lock();
        lock.writeLock().lock();
    }

    static void abandon() {
        ReentrantLock lock = new ReentrantLock();
        start("careless", Thread.State.TERMINATED, lock::lock);
        start("next", Thread.State.WAITING, lock::lock);
    }

    /** The waiter gives up only the inner lock, and the thread that takes that wants the outer one. */
    static void nestedMonitors() {
        Object inner = new Object();
        start("waiter", Thread.State.WAITING, () -> {
            synchronized (monitor) {
                synchronized (inner) {
                    inner.wait();
                }
            }
        });
        start("notifier", Thread.State.BLOCKED, () -> {
            synchronized (inner) {
                outer(monitor);
            }
        });
    }

    static void nestedLocks() {
        ReentrantLock outer = new ReentrantLock(), inner = new ReentrantLock();
        start("waiter", Thread.State.WAITING, () -> {
            outer.lock();
            inner.lock();
            inner.newCondition().await();
        });
        start("signaller", Thread.State.WAITING, () -> {
            inner.lock();
            outer.lock();
        });
    }

    static native void lockNative();

    /** One thread holds a pthread mutex and wants a monitor, and another the reverse. */
    @SuppressWarnings("restricted")
    static void throughNative() {
        System.load(System.getProperty("java.class.path") + "/java_native.so");
        CountDownLatch monitorIsHeld = new CountDownLatch(1);
        start("in Java", Thread.State.WAITING, () -> {
            lockNative();
            monitorIsHeld.await();
            outer(monitor);
        });
        start("in C", Thread.State.RUNNABLE, () -> {
            synchronized (monitor) {
                monitorIsHeld.countDown();
                lockNative();
            }
        });
    }

    static class Finalized {
        @Override
        @SuppressWarnings({"deprecation", "removal"})
        protected void finalize() {
            never.countDown();
        }
    }

    /** By reflection, since the compiler warns of the class. */
    static void handleSignal() throws Exception {
        Class<?> signal = Class.forName("sun.misc.Signal");
        Class<?> type = Class.forName("sun.misc.SignalHandler");
        Object handler = java.lang.reflect.Proxy.newProxyInstance(
                JavaWaits.class.getClassLoader(), new Class<?>[] {type}, (self, method, arguments) -> {
                    never.countDown();
                    return null;
                });
        Object term = signal.getConstructor(String.class).newInstance("TERM");
        signal.getMethod("handle", signal, type).invoke(null, term, handler);
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "each-wait" -> eachWait();
            case "upgrade" -> start("upgrader", Thread.State.WAITING, JavaWaits::upgrade);
            case "abandoned" -> abandon();
            case "nested-monitors" -> nestedMonitors();
            case "nested-locks" -> nestedLocks();
            case "native" -> throughNative();
            case "signal" -> handleSignal();
            case "hook" -> Runtime.getRuntime().addShutdownHook(new Thread(never::countDown));
            case "finalizer" -> kept = new Finalized();
            case "cleaner" -> java.lang.ref.Cleaner.create().register(kept = new Object(), never::countDown);
            case "queue" -> start("reaper", Thread.State.WAITING, new ReferenceQueue<Object>()::remove);
            case "logging" -> java.util.logging.Logger.getGlobal().fine("It adds a shutdown hook.");
            default -> throw new IllegalArgumentException(arguments[0]);
        }
        System.out.println("ready");
        never.await();
    }
}
