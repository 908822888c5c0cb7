import java.io.FileInputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** Fetch CA_FILE URL [ADDRESS] prints a page, from ADDRESS if that is given. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        URI uri = URI.create(args[1]);
        if (args.length > 2) {
            Files.writeString(Path.of("java-hosts"), args[2] + " " + uri.getHost());
            System.setProperty("jdk.net.hosts.file", "java-hosts");
        }
        KeyStore roots = KeyStore.getInstance("JKS");
        roots.load(null);
        roots.setCertificateEntry("lab",
            CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(args[0])));
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(roots);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        HttpsURLConnection.setDefaultSSLSocketFactory(context.getSocketFactory());
        System.out.println(new String(uri.toURL().openStream().readAllBytes()));
    }
}
