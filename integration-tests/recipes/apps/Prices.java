import com.rabbitmq.client.*;
import java.util.Scanner;

/** Publishes prices, or with the argument "watch" reads them. It declares once: after a restart, the client does. */
public class Prices {
    static final String EXCHANGE = "prices.updates";

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(System.getenv("BROKER_URL"));
        factory.setNetworkRecoveryInterval(200);
        Connection connection = factory.newConnection();
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            public void handleRecoveryStarted(Recoverable lost) {}

            public void handleRecovery(Recoverable recovered) {
                System.out.println("recovered");
            }
        });

        Channel channel = connection.createChannel();
        channel.confirmSelect();
        channel.exchangeDeclare(EXCHANGE, "topic");
        if (arguments[0].equals("watch")) {
            String queue = channel.queueDeclare().getQueue();
            channel.queueBind(queue, EXCHANGE, "retail.*");
            channel.basicConsume(queue, true, (tag, delivery) -> {
                String key = delivery.getEnvelope().getRoutingKey();
                System.out.println("got " + key + " " + new String(delivery.getBody()));
            }, tag -> {});
        }
        System.out.println("ready");

        for (Scanner orders = new Scanner(System.in); orders.hasNext(); ) {
            String key = orders.next(), body = orders.next();
            channel.basicPublish(EXCHANGE, key, null, body.getBytes());
            channel.waitForConfirmsOrDie();
            System.out.println(key + " " + body + ": done");
        }
    }
}
