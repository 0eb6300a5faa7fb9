import java.util.HexFormat;
import java.util.Map;
import java.util.Scanner;
import javax.security.sasl.Sasl;

/** The JDK's own SASL client. Each line in is a challenge and each line out its response, in hex. */
public class Jdk {
    public static void main(String[] args) throws Exception {
        System.setProperty("java.security.krb5.conf", System.getenv("KRB5_CONFIG"));
        System.setProperty("javax.security.auth.useSubjectCredsOnly", "false");
        var mutual = Map.of(Sasl.SERVER_AUTH, "true");
        var client = Sasl.createSaslClient(new String[] {"GSSAPI"}, "alice@EXAMPLE.TEST", args[0], "localhost", mutual, null);
        for (var lines = new Scanner(System.in); lines.hasNextLine(); ) {
            var response = client.evaluateChallenge(HexFormat.of().parseHex(lines.nextLine()));
            System.out.println(response == null ? "" : HexFormat.of().formatHex(response));
        }
    }
}
