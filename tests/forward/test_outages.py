import json
import os
import random
import signal
import time
from contextlib import suppress

from forward_tools import Mosquitto, Rsyslog, add_events, forwarder, numbers, payloads, without_repeats
from rig import wait_for

KILLS = int(os.environ.get("CANWARDEN_FORWARD_KILLS", 50))


def test_every_event_arrives_in_order_through_kills_and_outages(canwarden, tmp_path):
    root, chance, written = tmp_path / "trips", random.Random(1), 0
    with Rsyslog(tmp_path / "syslog") as syslog, Mosquitto(tmp_path / "broker") as broker:
        servers = ("--syslog", syslog.url, "--mqtt", broker.url, "--vehicle", "car")
        with broker.subscriber("+/+/events", name="soc"):
            pass
        for kill in range(KILLS):
            with forwarder(root, *servers) as process:
                # The broker saves its subscribers' queues only if it is let.
                server, how = chance.choice([(syslog, signal.SIGKILL), (broker, signal.SIGTERM)])
                for step in chance.choice([("stop", "start"), ("", "stop"), ("", "", "stop", "start")]):
                    add_events(root, 1 + kill // 7, range(written, written := written + chance.randint(1, 12)))
                    time.sleep(chance.uniform(0, 0.15))
                    if step:
                        server.stop(how) if step == "stop" else server.start()
                time.sleep(chance.choice([0, 0.02, 0.4]))
                process.kill()
            if step == "stop":
                server.start()
        canwarden("forward", root, "--once", *servers)
        with broker.subscriber("+/+/events", name="soc") as received:
            wait_for(lambda: received and numbers(payloads(received[-1:])) == [written - 1], "the last event")
    logged = []
    for line in syslog.lines:
        with suppress(KeyError, ValueError):  # rsyslog was killed as it wrote this one
            logged.append(json.loads(line["msg"]))
    for messages in (logged, payloads(received)):
        print(f"{written} events in {len(messages)} messages")
        assert numbers(without_repeats(messages)) == list(range(written))
