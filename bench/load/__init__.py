"""A load generator for any BOINC-protocol server. Run `python -m bench.load --help`."""
