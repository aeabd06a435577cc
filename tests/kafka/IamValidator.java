import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Stands in for Amazon MSK's check of an IAM token, and prints each token with its verdict.
 *
 * <p>The JAAS options give the `region`, and the secret of each key as `key_ID`. A session token
 * ends with a colon and the time in milliseconds at which its credentials expire.
 */
public class IamValidator implements AuthenticateCallbackHandler {
    private static final DateTimeFormatter TIME =
            DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmss'Z'").withZone(ZoneOffset.UTC);

    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    private Map<String, ?> options;

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {
        options = jaas.get(0).getOptions();
    }

    @Override
    public void close() {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                validation.token(verify(validation.tokenValue()));
                System.out.println("IAM accepted " + validation.tokenValue());
            } catch (GeneralSecurityException | RuntimeException refusal) {
                validation.error("access_denied", null, null);
                System.out.println("IAM refused " + validation.tokenValue() + " " + refusal.getMessage());
            }
        }
    }

    private Token verify(String token) throws GeneralSecurityException {
        URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), UTF_8));
        Map<String, String> parameters = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            String[] parts = pair.split("=", 2);
            parameters.put(parts[0], URLDecoder.decode(parts[1], UTF_8));
        }
        String signature = parameters.remove("X-Amz-Signature");
        parameters.remove("User-Agent");
        String time = parameters.get("X-Amz-Date");
        String scope = time.substring(0, 8) + "/" + options.get("region") + "/kafka-cluster/aws4_request";
        String[] credential = parameters.get("X-Amz-Credential").split("/", 2);
        require(credential[1].equals(scope), "scope");
        require(url.getHost().equals("kafka." + options.get("region") + ".amazonaws.com"), "host");
        require(parameters.get("Action").equals("kafka-cluster:Connect"), "action");
        require(options.containsKey("key_" + credential[0]), "key");

        StringJoiner query = new StringJoiner("&");
        parameters.forEach((name, value) -> query.add(name + "=" + escape(value)));
        String request =
                String.join("\n", "GET", "/", query.toString(), "host:" + url.getHost(), "", "host", sha256(""));
        byte[] key = ("AWS4" + options.get("key_" + credential[0])).getBytes(UTF_8);
        for (String part : scope.split("/")) {
            key = hmac(key, part);
        }
        byte[] expected = hmac(key, String.join("\n", "AWS4-HMAC-SHA256", time, scope, sha256(request)));
        require(HexFormat.of().formatHex(expected).equals(signature), "signature");

        long start = Instant.from(TIME.parse(time)).toEpochMilli();
        long end = start + 1000 * Long.parseLong(parameters.get("X-Amz-Expires"));
        String session = parameters.get("X-Amz-Security-Token");
        if (session != null) {
            end = Math.min(end, Long.parseLong(session.substring(session.lastIndexOf(':') + 1)));
        }
        require(System.currentTimeMillis() < end, "expiry");
        return new Token(token, Set.of(), end, credential[0], start);
    }

    private static void require(boolean holds, String what) throws GeneralSecurityException {
        if (!holds) {
            throw new GeneralSecurityException(what);
        }
    }

    private static String escape(String text) {
        return URLEncoder.encode(text, UTF_8).replace("+", "%20").replace("*", "%2A").replace("%7E", "~");
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }
}
