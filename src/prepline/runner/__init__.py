"""The stages and their order, written once. Prefect and `--direct` both drive a `Run`."""
