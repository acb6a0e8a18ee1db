"""Running any workload: the contract, the store, timing, validation and provenance."""
