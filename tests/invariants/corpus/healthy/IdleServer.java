/*
 * No thread has a timeout, but one waits for a client, which is a child that takes its time.
 */
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.CountDownLatch;

public class IdleServer {
    public static void main(String[] arguments) throws Exception {
        ServerSocket listener = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
        CountDownLatch served = new CountDownLatch(1);
        new Thread(() -> {
            try {
                listener.accept().close();
                served.countDown();
            } catch (IOException error) {
                throw new IllegalStateException(error);
            }
        }).start();

        String client = "sleep " + arguments[0] + "; : >/dev/tcp/127.0.0.1/" + listener.getLocalPort();
        new ProcessBuilder("bash", "-c", client).start();
        System.out.println("ready");
        served.await();
    }
}
