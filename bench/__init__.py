"""Times faltung beside its peers. `scripts/bench --help` lists the options."""
