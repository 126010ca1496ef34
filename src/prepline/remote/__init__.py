"""What sources and deliveries on other machines share: fsspec, transient errors and hidden credentials."""
