"""The stored format: schema, migrations and the trace writer."""
