"""A real Debezium, capturing a real PostgreSQL."""
