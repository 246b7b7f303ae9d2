"""What the tests run in processes of their own: `programs.py BOOTSTRAP FUNCTION ARGUMENT...`."""

import os
import signal
import sys
import time

from millweir.apps import App, Conflict, Message, Reject, Step, idempotent


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def as_member(name):
    """Its successor takes over at once, without waiting for a session to time out."""
    return {"group.instance.id": name}


def copy(app, source, target, guarantee, deadly):
    @app.worker(source, group=source, guarantee=guarantee, concurrency=4, settings=as_member("a"))
    def handle(message: Message[int]):
        app.publish(target, message.value, key=message.key)
        say(message.value)
        time.sleep(0.005)
        if message.value == int(deadly):
            die()

    app.run()


def count(app, source, target, member):
    totals = app.table(f"{source}.totals", int)
    options = {"guarantee": "exactly-once", "concurrency": 4, "tables": [totals]}
    settings = as_member(member) if member != "-" else {"session.timeout.ms": 6000}

    @app.worker(source, group=source, settings=settings, **options)
    def handle(message: Message[int]):
        totals[message.key] = totals.get(message.key, 0) + 1
        time.sleep(0.005)
        app.publish(target, totals[message.key], key=message.key)
        say(message.value)

    app.run()


def book(app, source, target, database, deadly, moment):
    @idempotent(database)
    def enter(message: Message[int], connection):
        connection.execute(f"INSERT INTO ledger VALUES ({message.value})")
        app.publish(target, message.value)
        if (message.value, moment) == (int(deadly), "before"):
            die()

    @app.worker(source, group=source, concurrency=3, settings=as_member("a"))
    def handle(message: Message[int]):
        enter(message)
        if (message.value, moment) == (int(deadly), "after"):
            die()

    app.run()


def race(app, topic, name):
    """For each version that it reads on stdin, tries to append after it."""
    store = app.event_store(topic, str, list, lambda state, event: [*state, event], partitions=2)
    store.load("prize")
    say("ready")
    for line in sys.stdin:
        try:
            store.append("prize", name, name, expected_version=int(line))
        except Conflict:
            say("lost")
        else:
            say("won")


def print_values(app, topic):
    @app.worker(topic, group=topic)
    def handle(message: Message[bytes]):
        say(message.value)

    app.run()


def travel(app, name, deadly):
    def function(label):
        def call(id, data):
            say(label)
            if label == deadly:
                die()
            if label == "car":
                raise Reject("none left")
            data.append(label)

        return call

    steps = [Step(each, function(each), function(f"un{each}")) for each in ("flight", "bed", "car")]
    app.saga(name, list[str], partitions=1).orchestrate(steps)
    app.run()


if __name__ == "__main__":
    bootstrap, program, *arguments = sys.argv[1:]
    settings = as_member("a") if program == "travel" else {}
    with App(bootstrap, settings=settings) as app:
        globals()[program](app, *arguments)
