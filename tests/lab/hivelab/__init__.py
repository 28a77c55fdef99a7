"""Two real Hive warehouses and a real Kafka broker on loopback."""
