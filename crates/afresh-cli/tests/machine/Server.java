import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import sun.misc.Signal;

/**
 * {@code Server KEYSTORE}: serves the entry "server" on the loopback port in the property "port".
 *
 * <p>On SIGHUP it reads the keystore again, and keeps the old one if that fails.
 */
public class Server {
    private static volatile SSLContext context;

    public static void main(String[] arguments) throws Exception {
        File keystore = new File(arguments[0]);
        context = load(keystore);
        Signal.handle(new Signal("HUP"), signal -> {
            try {
                context = load(keystore);
            } catch (IOException | GeneralSecurityException error) {
                System.err.println("keeping the old keystore: " + error);
            }
        });
        InetAddress loopback = InetAddress.getByName("127.0.0.1");
        ServerSocket listener = new ServerSocket(Integer.getInteger("port"), 50, loopback);
        while (true) {
            Socket client = listener.accept();
            new Thread(() -> greet(client)).start();
        }
    }

    private static SSLContext load(File file) throws IOException, GeneralSecurityException {
        char[] password = "changeit".toCharArray();
        KeyStore store = KeyStore.getInstance(file, password);
        if (!store.isKeyEntry("server")) {
            throw new GeneralSecurityException("it has no entry named server");
        }
        KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
        keys.init(store, password);
        SSLContext loaded = SSLContext.getInstance("TLS");
        loaded.init(keys.getKeyManagers(), null, null);
        return loaded;
    }

    private static void greet(Socket client) {
        try (SSLSocket tls = (SSLSocket) context.getSocketFactory().createSocket(client, null, true)) {
            tls.startHandshake();
        } catch (IOException error) {
            // A readiness probe leaves without a handshake.
        }
    }
}
