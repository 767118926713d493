import socket
import threading

import pytest
from forward_tools import Mosquitto, add_events, forwarder, free_port, guarded_broker, numbers, payloads
from rig import wait_for


def retained_status(broker):
    with broker.subscriber("+/+/status") as received:
        return wait_for(lambda: payloads(received), "the status")[-1]


def test_events_and_health_go_at_qos_1_and_the_status_follows_the_forwarder(trips, tmp_path):
    with Mosquitto(tmp_path / "broker") as broker, broker.subscriber() as received:
        # A syslog server that is down holds nothing up.
        with forwarder(trips, "--mqtt", broker.url, "--syslog", f"tcp://127.0.0.1:{free_port()}") as process:
            wait_for(lambda: len(received) == 8, "the backlog")
            assert retained_status(broker) == {"vehicle": "car-7", "status": "online"}
            add_events(trips, 3, [5], vehicle="car-7")
            wait_for(lambda: len(received) == 9, "the new trip")
            process.kill()
            wait_for(lambda: len(received) == 10, "the will")
        assert retained_status(broker)["status"] == "offline"
    topics = ["status", *["events"] * 5, "health", "health", "events", "status"]
    assert [(message.topic, message.qos) for message in received] == [(f"canwarden/car-7/{t}", 1) for t in topics]
    assert numbers(payloads(received, "events")) == list(range(6))


def test_tls_and_a_password(canwarden, trips, keys, tmp_path):
    password = tmp_path / "password"
    with guarded_broker(tmp_path / "broker", keys, "pässword 1") as broker, broker.subscriber() as received:
        url = f"{broker.url}/test/fleet"
        command = ["forward", trips, "--once", "--mqtt", url, "--password-file", password, "--ca-file"]
        password.write_text("wrong\n")
        assert "Not authorized" in canwarden(*command, keys / "ca.pem", exit_code=1).output
        password.write_text("pässword 1\r\n", encoding="utf-8-sig")  # as Notepad saves it
        assert "certificate is refused" in canwarden(*command, keys / "stranger.pem", exit_code=1).output
        output = canwarden(*command, keys / "ca.pem").output
        assert "chmod 600" in output and "pässword" not in output
        wait_for(lambda: len(received) == 9, "the messages")
        assert statuses(received) == ["online", "offline"]
    assert numbers(payloads(received, "test/fleet/car-7/events")) == list(range(5))


def statuses(received):
    return [message["status"] for message in payloads(received, "status")]


def test_what_the_access_list_drops_is_not_delivered(canwarden, trips, tmp_path):
    (access := tmp_path / "access").write_text("topic canwarden/+/status\n")
    with Mosquitto(tmp_path / "broker", f"acl_file {access}") as broker:
        output = canwarden("forward", trips, "--once", "--mqtt", broker.url, exit_code=1).output
        assert "sent 0 events" in output and "access list" in output
    access.write_text("topic #\n")
    with broker:
        assert "sent 5 events" in canwarden("forward", trips, "--once", "--mqtt", broker.url).output


def test_a_broker_that_turns_mqtt_5_down_gets_3_1_1(canwarden, trips, tmp_path):
    def turn_down():
        with listener, listener.accept()[0] as connection:
            connection.recv(4096)
            listener.close()
            broker.start()
            connection.sendall(b"\x20\x02\x00\x01")  # CONNACK, as section 3.1.2.2 of MQTT 3.1.1 has it

    broker = Mosquitto(tmp_path / "broker")
    listener = socket.create_server(("127.0.0.1", broker.port))
    threading.Thread(target=turn_down, daemon=True).start()
    try:
        assert "sent 5 events" in canwarden("forward", trips, "--once", "--mqtt", broker.url).output
    finally:
        broker.stop()
    assert "as canwarden-car-7 (p2," in (broker.folder / "log").read_text()  # its number for 3.1.1


@pytest.mark.parametrize("name", ["a/+/#", "", "$SYS"])
def test_a_name_in_a_trip_stays_one_level_of_the_topic(name, canwarden, tmp_path):
    add_events(tmp_path / "trips", 1, [0], vehicle=name)
    with Mosquitto(tmp_path / "broker") as broker, broker.subscriber("canwarden/+/events") as received:
        canwarden("forward", tmp_path / "trips", "--once", "--mqtt", broker.url)
        assert wait_for(lambda: received, "the event")[0].topic.split("/")[1] == payloads(received)[0]["vehicle"]
