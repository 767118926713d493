"""Sending a folder of trips on to syslog, MQTT and Prometheus. It only reads the trips, in a process of its own."""
