import com.rabbitmq.client.*;
import java.util.*;
import java.util.concurrent.*;

/** Publishes until it is given a line, with the client's own automatic recovery, and then waits for all that was confirmed. */
public class Failover {
    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUsername(arguments[0]);
        factory.setPassword(arguments[1]);
        factory.setNetworkRecoveryInterval(200);
        Connection connection = factory.newConnection(Address.parseAddresses(arguments[2]));
        Channel reading = connection.createChannel(), writing = connection.createChannel();
        reading.queueDeclare("jobs", true, false, false, Map.of("x-queue-type", "quorum"));
        Set<String> confirmed = new HashSet<>(), received = ConcurrentHashMap.newKeySet();
        reading.basicConsume("jobs", false, (tag, delivery) -> {
            received.add(new String(delivery.getBody()));
            try {
                reading.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
            } catch (Exception lost) {
                // It comes again.
            }
        }, tag -> {});
        writing.confirmSelect();
        for (int number = 0; System.in.available() == 0; number++) {
            try {
                writing.basicPublish("", "jobs", MessageProperties.PERSISTENT_BASIC, ("" + number).getBytes());
                if (writing.waitForConfirms(5000)) confirmed.add("" + number);
            } catch (Exception lost) {
                System.out.println("lost");
            }
            System.out.println("confirmed " + confirmed.size());
            Thread.sleep(20);
        }
        while (!received.containsAll(confirmed)) Thread.sleep(20);
        System.out.println("received all");
        connection.abort();
    }
}
