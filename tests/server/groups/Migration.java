import java.time.Duration;
import java.util.*;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Takes a group from the classic protocol to the consumer protocol and back, while it reads. */
public class Migration {
    static final int PARTITIONS = 6;
    static final List<Consumer<String, String>> members = new ArrayList<>();
    static final List<String> read = new ArrayList<>();
    static String bootstrap, name;
    static int produced;

    public static void main(String[] arguments) {
        bootstrap = arguments[0];
        name = arguments[1];
        var serializer = new StringSerializer();
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap);
        try (var producer = new KafkaProducer<>(config, serializer, serializer)) {
            join("classic").subscribe(List.of(name));
            settle(producer);
            join("consumer").subscribe(new SubscriptionPattern(name + ".*"));
            settle(producer);
            join("consumer").subscribe(List.of(name));
            settle(producer);
            members.remove(0).close();
            settle(producer);
            join("classic").subscribe(List.of(name));
            settle(producer);
            members.remove(0).close();
            members.remove(0).close();
            settle(producer);
            members.remove(0).close();
        }
        System.out.println("read " + read.size() + ", distinct " + new HashSet<>(read).size());
    }

    static Consumer<String, String> join(String protocol) {
        Map<String, Object> config = new HashMap<>(Map.of(
            "bootstrap.servers", bootstrap, "group.id", name, "group.protocol", protocol,
            "auto.offset.reset", "earliest", "enable.auto.commit", false, "fetch.max.wait.ms", 50));
        if (protocol.equals("classic")) {
            config.put("heartbeat.interval.ms", 200);
            config.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        }
        var member = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        members.add(member);
        return member;
    }

    static void settle(Producer<String, String> producer) {
        int share = PARTITIONS / members.size();
        pollUntil(() -> members.stream().allMatch(each -> each.assignment().size() == share));
        for (int partition = 0; partition < PARTITIONS; partition++)
            producer.send(new ProducerRecord<>(name, partition, null, "" + produced++));
        pollUntil(() -> read.size() >= produced && members.stream().allMatch(Migration::commit));
        System.out.println(members.size() + " members with " + share + " each");
    }

    static boolean commit(Consumer<String, String> member) {
        try {
            member.commitSync();
            return true;
        } catch (org.apache.kafka.common.errors.RebalanceInProgressException unfinished) {
            return false;
        }
    }

    static void pollUntil(BooleanSupplier condition) {
        long deadline = System.nanoTime() + Duration.ofSeconds(90).toNanos();
        while (!condition.getAsBoolean()) {
            if (System.nanoTime() > deadline) throw new AssertionError("the group did not settle");
            for (var member : members) {
                member.poll(Duration.ofMillis(20)).forEach(record -> read.add(record.value()));
                Set<TopicPartition> owned = new HashSet<>();
                for (var each : members)
                    for (var partition : each.assignment())
                        if (!owned.add(partition)) throw new AssertionError(partition + " twice");
            }
        }
    }
}
