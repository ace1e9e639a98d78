// Answers HTTP on the loopback port of its argument, from a pool, under both kinds of lock.
import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.IntStream;

public class Service {
    static final ReentrantLock lock = new ReentrantLock();

    static synchronized long work() {
        lock.lock();
        try {
            return IntStream.range(0, 1000).parallel().mapToObj(Integer::toString).mapToLong(Long::parseLong).sum();
        } finally {
            lock.unlock();
        }
    }

    public static void main(String[] arguments) throws Exception {
        var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[0]));
        var server = HttpServer.create(address, 0);
        var pool = Executors.newFixedThreadPool(4);
        server.setExecutor(pool);
        server.createContext("/", exchange -> {
            var answer = (work() + "\n").getBytes();
            exchange.sendResponseHeaders(200, answer.length);
            exchange.getResponseBody().write(answer);
            exchange.close();
            if (exchange.getRequestURI().getPath().equals("/stop")) {
                server.stop(0);
                pool.shutdown();
            }
        });
        server.start();
    }
}
