/*
 * A class's initialiser makes an instance of its subclass, which another thread has begun to initialise.
 * A thread dump shows both threads as runnable.
 * Shows: waits for class `ClassInitialisers$Circle`, which thread
 * Shows: (main) is initialising
 * Shows: ClassInitialisers$Shape.<clinit> at ClassInitialisers.java:
 */
public class ClassInitialisers {
    static final Thread other = new Thread(() -> new Circle(), "other");

    static class Shape {
        static final Shape UNIT;

        static {
            other.start();
            awaitBlocked();
            UNIT = new Circle();
        }
    }

    static class Circle extends Shape {}

    /** Nothing shows that it has blocked, so it is given time once it is in its lambda. */
    static void awaitBlocked() {
        try {
            while (other.getStackTrace().length < 2) {
                Thread.sleep(10);
            }
            Thread.sleep(500);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        new Shape();
    }
}
