import java.util.*;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** Commits, aborts, is fenced and times out, and prints what it sees of each. */
public class Lifecycle {
    static String bootstrap, name;
    static Admin admin;

    public static void main(String[] arguments) throws Exception {
        bootstrap = arguments[0];
        name = arguments[1];
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
        var first = start(60_000);
        int epoch = describe().producerEpoch();
        write(first, "committed");
        first.commitTransaction();
        write(first, "aborted");
        first.abortTransaction();
        write(first, "zombie");
        System.out.println("epochs used: " + (describe().producerEpoch() - epoch));

        var second = start(3000);
        report("fenced", () -> { first.commitTransaction(); return null; });
        write(second, "slow");
        while (describe().state() != TransactionState.COMPLETE_ABORT) Thread.sleep(50);
        report("timed out", () -> { second.commitTransaction(); return null; });

        var third = start(60_000);
        write(third, "terminated");
        var open = new ListTransactionsOptions().filterStates(List.of(TransactionState.ONGOING));
        var listed = admin.listTransactions(open).all().get().stream();
        System.out.println("listed: " + listed.anyMatch(each -> each.transactionalId().equals(name)));
        admin.forceTerminateTransaction(name).result().get();
        report("terminated", () -> { third.commitTransaction(); return null; });

        var last = start(60_000);
        write(last, "last");
        last.commitTransaction();
        System.exit(0);
    }

    static Producer<String, String> start(int timeoutMs) {
        var producer = new KafkaProducer<>(Map.<String, Object>of(
            "bootstrap.servers", bootstrap,
            "transactional.id", name,
            "transaction.timeout.ms", timeoutMs), new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    static void write(Producer<String, String> producer, String value) throws Exception {
        producer.beginTransaction();
        for (int partition = 0; partition < 2; partition++) {
            producer.send(new ProducerRecord<>(name, partition, null, value)).get();
        }
    }

    static TransactionDescription describe() throws Exception {
        return admin.describeTransactions(List.of(name)).description(name).get();
    }

    static void report(String what, Callable<Void> action) {
        try {
            action.call();
            System.out.println(what + ": no error");
        } catch (Exception error) {
            System.out.println(what + ": " + error.getClass().getSimpleName());
        }
    }
}
